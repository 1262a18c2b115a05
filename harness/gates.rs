//! The conditions on a whole run, beyond each case's verdict.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::baseline::Comparison;
use crate::exit::Exit;
use crate::outcome::{Outcome, Status};
use crate::plan::{SkipCategory, word};
use crate::self_test::Catch;
use crate::signature::Signature;
use optrace::support::terminal::count;

const NAMED: usize = 5;

/// The first that does not hold decides the exit status.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Gate {
    Environment,
    ProfilerExit,
    TraceReadable,
    TraceWhole,
    Probe,
    Sentinels,
    NoFailures,
    BackwardSentinel,
    StillTested,
    WaiversInDate,
    SelfTest,
    Reference,
    Complete,
    BaselineKey,
    SomePass,
    Ship,
}

/// A gate that did not hold.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Breach {
    pub gate: Gate,
    pub message: String,
}

impl Gate {
    pub fn exit(self) -> Exit {
        match self {
            Self::Environment => Exit::Environment,
            gate if gate < Self::Reference => Exit::Failed,
            _ => Exit::Inconclusive,
        }
    }

    pub fn name(self) -> String {
        word(self)
    }

    pub fn breach(self, message: impl Into<String>) -> Breach {
        Breach {
            gate: self,
            message: message.into(),
        }
    }
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Gate {}: {}", self.gate.name(), self.message)
    }
}

pub fn exit(breaches: &[Breach]) -> Exit {
    breaches
        .first()
        .map_or(Exit::Passed, |breach| breach.gate.exit())
}

/// In order, and only the first of each gate.
pub fn distinct(mut breaches: Vec<Breach>) -> Vec<Breach> {
    breaches.sort_by_key(|breach| breach.gate);
    breaches.dedup_by_key(|breach| breach.gate);
    breaches
}

fn first_of(names: &[impl AsRef<str>]) -> String {
    let first: Vec<_> = names.iter().take(NAMED).map(AsRef::as_ref).collect();
    format!("First: {}", first.join(", "))
}

pub fn check(outcome: &Outcome, comparison: &Comparison) -> Vec<Breach> {
    let setup = &outcome.setup;
    let mut breaches = Vec::new();
    let mut breach = |gate: Gate, message: String| breaches.push(gate.breach(message));

    let failed = &comparison.newly_failing;
    if !failed.is_empty() {
        let message = format!(
            "{} failed (seed {}, budget {}; {}). {}",
            count(failed.len(), "case"),
            setup.seed,
            setup.budget_name(),
            outcome.totals(),
            first_of(failed)
        );
        breach(Gate::NoFailures, message);
    }
    if outcome.signature == Some(Signature::ForwardOnly) {
        let message = format!(
            "no marker has a backward sentinel: {}",
            outcome.signature_text()
        );
        breach(Gate::BackwardSentinel, message);
    }
    let lost: Vec<_> = comparison
        .no_longer_tested
        .iter()
        .map(|lost| &lost.name)
        .collect();
    if !lost.is_empty() {
        let cases = count(lost.len(), "case");
        let message = format!(
            "this run no longer tests {cases} of the baseline. {}",
            first_of(&lost)
        );
        breach(Gate::StillTested, message);
    }
    let expired: Vec<_> = comparison
        .expired_waivers
        .iter()
        .map(|waiver| &waiver.case)
        .collect();
    if !expired.is_empty() {
        let message = format!(
            "{} expired. {}",
            count(expired.len(), "waiver"),
            first_of(&expired)
        );
        breach(Gate::WaiversInDate, message);
    }
    let uncaught = outcome
        .self_test
        .iter()
        .filter(|planting| planting.result != Catch::Caught);
    let uncaught: Vec<_> = uncaught.map(|planting| &planting.fault).collect();
    if !uncaught.is_empty() {
        let faults = count(uncaught.len(), "fault");
        breach(
            Gate::SelfTest,
            format!(
                "the self-test did not catch {faults} cleanly. {}",
                first_of(&uncaught)
            ),
        );
    }

    let holes = outcome.skipped(SkipCategory::ReferenceIncomplete).count();
    let distrusted = outcome
        .faults
        .iter()
        .any(|fault| fault.gate == Gate::Reference);
    if holes * 100 > outcome.cases.len() && !distrusted {
        let message = format!(
            "torch.profiler's run cannot be trusted: its record of {} is incomplete, which is over 1%",
            count(holes, "case")
        );
        breach(Gate::Reference, message);
    }
    let not_run = outcome.skipped(SkipCategory::NotRun).count();
    if not_run > 0 {
        breach(
            Gate::Complete,
            format!("the run ended before {}", count(not_run, "case")),
        );
    }
    if let Some(missing) = &comparison.missing_key {
        breach(
            Gate::BaselineKey,
            format!("the baseline has nothing for {missing}; --bless adds it"),
        );
    }
    if failed.is_empty() && outcome.with_status(Status::Pass).next().is_none() {
        breach(Gate::SomePass, "no case passed".to_owned());
    }
    breaches.extend(outcome.faults.iter().cloned());
    distinct(breaches)
}
