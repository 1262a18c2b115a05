//! The facts of a finished run, before any baseline is applied. Shards exchange them as JSON.

use serde::{Deserialize, Serialize};

use crate::gates::Breach;
use crate::judge::{Judgement, Seen, Verdict};
use crate::plan::{Case, Kind, Setup, SkipCategory, word};
use crate::self_test::Planting;
use crate::signature::{Sentinels, Signature};

#[derive(Debug, Clone)]
pub struct Outcome {
    pub setup: Setup,
    /// The GPU tracing libraries that were loaded under the profiler.
    pub tracer: Option<String>,
    /// A stand-in took the place of the vendor's tracer.
    pub stand_in: bool,
    /// The weakest of any attempt; `None` if none ran to its end.
    pub signature: Option<Signature>,
    /// The sentinels in one probe.
    pub probe: Option<Sentinels>,
    /// The gates that did not hold, of those that cannot be worked out from the cases.
    pub faults: Vec<Breach>,
    pub cases: Vec<CaseResult>,
    pub self_test: Vec<Planting>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Status {
    Pass,
    Fail,
    Skip,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Side {
    Reference,
    Profiler,
    Both,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CaseResult {
    pub name: String,
    pub kind: Kind,
    pub status: Status,
    pub skip_category: Option<SkipCategory>,
    /// Its first line can stand alone.
    pub reason: Option<String>,
    /// The command that runs a failed case alone.
    pub rerun: Option<String>,
    pub operators: usize,
    pub kernels: usize,
    pub copies: usize,
    pub own_kernel: bool,
    pub sentinels: Sentinels,
    /// It failed and then passed, and this side differed between the two.
    pub flaky: Option<Side>,
    /// Empty unless there were several.
    pub attempts: Vec<AttemptResult>,
    /// For `--verbose`.
    #[serde(skip)]
    pub seen: Option<Seen>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct AttemptResult {
    pub status: Status,
    pub skip_category: Option<SkipCategory>,
    pub reason: Option<String>,
}

impl From<&Verdict> for AttemptResult {
    fn from(verdict: &Verdict) -> Self {
        let (status, skip_category, reason) = match verdict {
            Verdict::Pass => (Status::Pass, None, None),
            Verdict::Fail(reasons) => (Status::Fail, None, Some(reasons.join("\n"))),
            Verdict::Skip(skip) => (Status::Skip, Some(skip.category), Some(skip.reason.clone())),
        };
        Self {
            status,
            skip_category,
            reason,
        }
    }
}

impl Status {
    pub const ALL: [Self; 3] = [Self::Pass, Self::Fail, Self::Skip];

    pub fn name(self) -> String {
        word(self)
    }
}

impl CaseResult {
    pub fn new(case: &Case, Judgement { verdict, seen }: &Judgement) -> Self {
        let AttemptResult {
            status,
            skip_category,
            reason,
        } = verdict.into();
        Self {
            name: case.name.clone(),
            kind: case.kind,
            status,
            skip_category,
            reason,
            rerun: None,
            operators: seen.operators.len(),
            kernels: seen.reference_kernels.len(),
            copies: seen.copies,
            own_kernel: case.own_kernel,
            sentinels: seen.sentinels,
            flaky: None,
            attempts: Vec::new(),
            seen: Some(seen.clone()),
        }
    }

    pub fn was_run(&self) -> bool {
        self.skip_category != Some(SkipCategory::NotRun)
    }

    /// The first line of its reason, after the category of a skip.
    pub fn headline(&self) -> String {
        let line = self
            .reason
            .as_deref()
            .and_then(|reason| reason.lines().next());
        let line = line.unwrap_or_default().trim_end_matches(':');
        match self.skip_category {
            Some(category) => format!("{}: {line}", category.name()),
            None => line.to_owned(),
        }
    }

    pub fn flakiness(&self) -> Option<String> {
        let side = match self.flaky? {
            Side::Reference => "torch.profiler's record",
            Side::Profiler => "the profiler's record",
            Side::Both => "both records",
        };
        Some(format!(
            "flaky: it passed in a fresh process, and {side} varied"
        ))
    }
}

impl Outcome {
    pub fn with_status(&self, status: Status) -> impl Iterator<Item = &CaseResult> {
        self.cases.iter().filter(move |case| case.status == status)
    }

    pub fn skipped(&self, category: SkipCategory) -> impl Iterator<Item = &CaseResult> {
        self.cases
            .iter()
            .filter(move |case| case.skip_category == Some(category))
    }

    /// `91 PASS, 0 FAIL, 9 SKIP`.
    pub fn totals(&self) -> String {
        Status::ALL
            .map(|status| format!("{} {}", self.with_status(status).count(), status.name()))
            .join(", ")
    }

    /// Those of every case and one probe, so that how the run was split up changes nothing.
    pub fn sentinels(&self) -> Sentinels {
        self.cases
            .iter()
            .map(|case| case.sentinels)
            .chain(self.probe)
            .sum()
    }

    pub fn tier(&self) -> &'static str {
        if !self.setup.promises().sentinels {
            return "none";
        }
        self.signature.map_or("unknown", Signature::tier)
    }

    /// `FULL (@aten:0 x3, ...)`.
    pub fn signature_text(&self) -> String {
        let name = self.signature.map_or("unknown".to_owned(), word);
        format!("{name} ({})", self.sentinels())
    }

    pub fn is_full_sweep(&self) -> bool {
        let overloads = self.cases.iter().filter(|case| case.kind == Kind::Aten);
        self.setup.asks_for_all()
            && self.setup.shard.is_none()
            && overloads.count() == self.setup.pool
    }
}
