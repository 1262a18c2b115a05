//! The result of a run, which the text, the JSON and the trials each tell in their own way.

mod families;
pub mod json;
pub mod text;

use super::evidence::Evidence;
use super::exit::Exit;
use super::gates::{self, Breach, Signature};
use super::judge::{Judge, Judgement, Verdict};
use super::plan::{Case, Skip};

pub struct Report<'a> {
    pub evidence: &'a Evidence,
    pub results: Vec<CaseResult<'a>>,
    pub signature: Signature,
    pub breaches: Vec<Breach>,
}

pub struct CaseResult<'a> {
    pub case: &'a Case,
    pub judgement: Judgement,
    /// The command that runs this case alone.
    pub rerun: String,
}

impl<'a> Report<'a> {
    pub fn of(evidence: &'a Evidence, rerun: impl Fn(&str) -> String) -> Self {
        let judge = Judge::new(evidence);
        let result = |case: &'a Case| CaseResult {
            case,
            judgement: judge.case(case),
            rerun: rerun(&case.name),
        };
        let mut report = Self {
            evidence,
            results: evidence.plan.cases.iter().map(result).collect(),
            signature: Signature::of(evidence.trace.as_deref().unwrap_or_default()),
            breaches: Vec::new(),
        };
        report.breaches = gates::check(&report, judge.probe_kernels());
        report
    }

    pub fn exit(&self) -> Exit {
        self.breaches
            .first()
            .map_or(Exit::Passed, |breach| breach.exit)
    }

    pub fn with_status(&self, status: &str) -> impl Iterator<Item = &CaseResult<'a>> {
        self.results
            .iter()
            .filter(move |result| result.judgement.verdict.status() == status)
    }

    pub fn skipped(&self) -> impl Iterator<Item = (&Case, &Skip)> {
        self.results
            .iter()
            .filter_map(|result| match &result.judgement.verdict {
                Verdict::Skip(skip) => Some((result.case, skip)),
                _ => None,
            })
    }

    /// `91 PASS, 0 FAIL, 9 SKIP`.
    pub fn totals(&self) -> String {
        ["PASS", "FAIL", "SKIP"]
            .map(|status| format!("{} {status}", self.with_status(status).count()))
            .join(", ")
    }
}
