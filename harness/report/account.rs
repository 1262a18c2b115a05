//! Where every discovered case went. Each is counted exactly once.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Report;
use crate::model::{CaseResult, Kind, SkipCategory, Verdict};

#[derive(Default, Serialize)]
pub struct Account {
    pub discovered: usize,
    pub verified_with_kernels: usize,
    pub verified_without_kernels: usize,
    pub waived: usize,
    pub failed: usize,
    pub skipped: BTreeMap<SkipCategory, usize>,
    /// Left out by the budget, a filter or the shard.
    pub not_selected: usize,
}

impl Account {
    /// Of all ATen overloads that torch has for the device.
    pub fn of_overloads(report: &Report) -> Self {
        let mut account = Self::of(report, |case| case.kind == Kind::Aten);
        account.not_selected = report.outcome.setup.pool.saturating_sub(account.discovered);
        account.discovered += account.not_selected;
        account
    }

    /// Of some of the run's cases.
    pub fn of(report: &Report, is_wanted: impl Fn(&CaseResult) -> bool) -> Self {
        let mut account = Self::default();
        for case in report.outcome.cases.iter().filter(|case| is_wanted(case)) {
            account.discovered += 1;
            *match &case.verdict {
                Verdict::Skip(skip) => account.skipped.entry(skip.category).or_default(),
                Verdict::Pass if case.kernels > 0 => &mut account.verified_with_kernels,
                Verdict::Pass => &mut account.verified_without_kernels,
                _ if report.waiver(case).is_some() => &mut account.waived,
                _ => &mut account.failed,
            } += 1;
        }
        account
    }

    pub fn verified(&self) -> usize {
        self.verified_with_kernels + self.verified_without_kernels
    }

    /// (style, label, count). They add up to `discovered`.
    pub fn parts(&self) -> [(&'static str, &'static str, usize); 6] {
        [
            (
                "kernels",
                "verified with kernels",
                self.verified_with_kernels,
            ),
            (
                "pass",
                "verified without kernels",
                self.verified_without_kernels,
            ),
            ("waived", "waived", self.waived),
            ("fail", "failed", self.failed),
            ("skip", "skipped", self.skipped.values().sum()),
            ("unselected", "not selected", self.not_selected),
        ]
    }

    /// `3016 = 2900 verified without kernels + 116 skipped`.
    pub fn sum(&self) -> String {
        let parts = self.parts().into_iter().filter(|(_, _, count)| *count > 0);
        let parts: Vec<_> = parts
            .map(|(_, label, count)| format!("{count} {label}"))
            .collect();
        format!("{} = {}", self.discovered, parts.join(" + "))
    }
}
