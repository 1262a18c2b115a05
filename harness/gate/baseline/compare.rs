//! How a run differs from its baseline. It does no I/O.

use std::collections::BTreeMap;

use jiff::civil::Date;
use serde::Serialize;

use super::{Baseline, Mark, Section, Waiver};
use crate::model::{Outcome, SkipCategory, Status};

#[derive(Default, Serialize)]
pub struct Comparison {
    /// The file's name.
    pub baseline: Option<String>,
    /// The device and torch, if the file has nothing for them.
    #[serde(skip)]
    pub missing_key: Option<String>,
    #[serde(skip)]
    pub is_from_a_sample: bool,
    /// The first skipped case that the baseline does not know.
    #[serde(skip)]
    pub unlisted_skip: Option<String>,
    /// Every failure that no waiver in date covers.
    pub newly_failing: Vec<String>,
    pub newly_passing: Vec<String>,
    pub no_longer_tested: Vec<Lost>,
    /// The failures that a waiver covers.
    pub waived: BTreeMap<String, Waiver>,
    /// The passes that a waiver covers.
    pub unexpected_passes: Vec<String>,
    pub expired_waivers: Vec<Waiver>,
    pub unmatched_waivers: Vec<Waiver>,
}

#[derive(Serialize)]
pub struct Lost {
    pub name: String,
    pub why: String,
}

impl Comparison {
    pub fn of(outcome: &Outcome, baseline: Option<&Baseline>, today: Date) -> Self {
        let setup = &outcome.setup;
        let (in_date, expired): (Vec<_>, Vec<_>) = baseline
            .iter()
            .flat_map(|baseline| baseline.waivers(setup))
            .partition(|waiver| today <= waiver.last_day);
        let mut comparison = Self {
            expired_waivers: expired.into_iter().cloned().collect(),
            ..Self::default()
        };
        for case in &outcome.cases {
            let name = case.name.clone();
            let waiver = in_date
                .iter()
                .find(|waiver| waiver.pattern.match_any(&[&name]));
            match (case.status(), waiver) {
                (Status::Fail, None) => comparison.newly_failing.push(name),
                (Status::Fail, Some(&waiver)) => {
                    drop(comparison.waived.insert(name, waiver.clone()))
                }
                (Status::Pass, Some(_)) => comparison.unexpected_passes.push(name),
                _ => {}
            }
        }
        if let Some(baseline) = baseline {
            comparison.unmatched_waivers = baseline.idle_waivers(outcome).cloned().collect();
            comparison.baseline = baseline
                .path
                .file_name()
                .map(|name| name.display().to_string());
            match baseline.section(setup) {
                Some(section) => comparison.add_changes(outcome, section),
                None => {
                    let key = format!(
                        "{} with torch {}",
                        setup.device.name(),
                        setup.torch_release()
                    );
                    comparison.missing_key = Some(key);
                }
            }
        }
        comparison
    }

    fn add_changes(&mut self, outcome: &Outcome, section: &Section) {
        self.is_from_a_sample = !section.full_sweep;
        let mut unseen = section.marks.clone();
        let mut lose = |name: &str, why: String| {
            self.no_longer_tested.push(Lost {
                name: name.to_owned(),
                why,
            });
        };
        for case in &outcome.cases {
            match (unseen.remove(&*case.name), Mark::of(case)) {
                (_, Mark::Skip(SkipCategory::NotRun)) => {}
                (Some(Mark::Pass { .. } | Mark::Fail), Mark::Skip(_)) => {
                    lose(
                        &case.name,
                        format!("it is skipped now: {}", case.headline()),
                    );
                }
                (Some(Mark::Pass { kernels: true }), Mark::Pass { kernels: false }) => {
                    lose(&case.name, "it launches no kernel now".to_owned());
                }
                (None | Some(Mark::Fail | Mark::Skip(_)), Mark::Pass { .. }) => {
                    self.newly_passing.push(case.name.clone());
                }
                (None, Mark::Skip(_)) => {
                    self.unlisted_skip.get_or_insert_with(|| case.name.clone());
                }
                _ => {}
            }
        }
        // A sample, or another shard, explains why a case is absent.
        let setup = &outcome.setup;
        for (name, mark) in unseen {
            let is_due = setup.asks_for_all() && setup.shard.is_none_or(|shard| shard.holds(&name));
            if is_due && !matches!(mark, Mark::Skip(_)) {
                lose(&name, "it has vanished".to_owned());
            }
        }
    }
}
