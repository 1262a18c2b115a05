//! The facts of a finished run, before any baseline is applied. Shards exchange them as JSON.

use serde::{Deserialize, Serialize};

use super::{
    Breach, CaseResult, Checks, Kind, Period, Sentinels, Setup, Signature, SkipCategory, Status,
    word,
};

#[derive(Debug, Clone)]
pub struct Outcome {
    pub setup: Setup,
    /// `None` if the run's files do not tell.
    pub period: Option<Period>,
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
    pub checks: Checks,
    pub cases: Vec<CaseResult>,
    pub self_test: Vec<Planting>,
}

/// What became of one kind of the self-test's faults.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Planting {
    pub fault: String,
    pub result: Catch,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Catch {
    Caught,
    Missed,
    /// A case without the fault did not pass either.
    Collateral,
    /// No case had a place for it.
    NotPlanted,
}

impl Catch {
    pub fn name(self) -> &'static str {
        match self {
            Self::Caught => "caught",
            Self::Missed => "MISSED",
            Self::Collateral => "COLLATERAL",
            Self::NotPlanted => "NOT PLANTED",
        }
    }
}

impl Outcome {
    pub fn with_status(&self, status: Status) -> impl Iterator<Item = &CaseResult> {
        self.cases
            .iter()
            .filter(move |case| case.status() == status)
    }

    pub fn skipped(&self, category: SkipCategory) -> impl Iterator<Item = &CaseResult> {
        self.cases
            .iter()
            .filter(move |case| case.skip_category() == Some(category))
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
        if !self.setup.promises().roles {
            return "none";
        }
        self.signature.map_or("unknown", Signature::tier)
    }

    /// `FULL (@aten:0 x3, ...)`.
    pub fn signature_text(&self) -> String {
        let name = self.signature.map_or("unknown".to_owned(), word);
        format!("{name} ({})", self.sentinels())
    }

    /// All that the run did not compare, in words.
    pub fn unchecked(&self) -> Vec<String> {
        let Setup { method, device, .. } = self.setup;
        let of_method = method.unchecked(device, self.signature == Some(Signature::Flat));
        let of_method = of_method.into_iter().map(str::to_owned);
        of_method.chain(self.checks.unchecked(device)).collect()
    }

    pub fn is_full_sweep(&self) -> bool {
        let overloads = self.cases.iter().filter(|case| case.kind == Kind::Aten);
        self.setup.asks_for_all()
            && self.setup.library.is_none()
            && self.setup.shard.is_none()
            && overloads.count() == self.setup.pool
    }
}
