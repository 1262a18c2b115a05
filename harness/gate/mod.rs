//! Decides on a whole run: its gates, its baseline and the release verdict.

mod baseline;
mod merge;
mod release;
#[cfg(test)]
mod tests;

use jiff::civil::Date;
use optrace::support::terminal::count;

use crate::model::{Breach, Catch, Exit, Gate, Outcome, Pace, Signature, SkipCategory, Status};
pub use baseline::{Baseline, Comparison, Waiver, bless};
pub use merge::merge;
pub use release::{Advice, Release};

const NAMED: usize = 5;

/// What the user asks of a run, beyond the gates that always apply.
#[derive(Clone, Copy, Default)]
pub struct Demands {
    pub ship: bool,
    /// The most that the profiler may add, over what torch.profiler adds.
    pub overhead: Option<f64>,
}

pub struct Decision {
    pub comparison: Comparison,
    /// In the order of the gates.
    pub breaches: Vec<Breach>,
    pub release: Release,
}

pub fn decide(
    outcome: &Outcome,
    baseline: Option<&Baseline>,
    today: Date,
    demands: Demands,
) -> Decision {
    let comparison = Comparison::of(outcome, baseline, today);
    let mut breaches = check(outcome, &comparison);
    breaches.extend(
        demands
            .overhead
            .and_then(|most| check_overhead(outcome, most)),
    );
    let mut breaches = distinct(breaches);
    let release = release::decide(outcome, &comparison, &breaches);
    if demands.ship && breaches.is_empty() && release.verdict != Advice::Ship {
        breaches.push(Gate::Ship.breach(&release.reason));
    }
    Decision {
        comparison,
        breaches,
        release,
    }
}

/// Whether every gate holds without a baseline, whose waivers alone depend on the day.
pub fn is_clean(outcome: &Outcome) -> bool {
    decide(outcome, None, Date::MAX, Demands::default())
        .breaches
        .is_empty()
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

fn check(outcome: &Outcome, comparison: &Comparison) -> Vec<Breach> {
    let setup = &outcome.setup;
    let mut breaches = Vec::new();
    let mut breach = |gate: Gate, message: String| breaches.push(gate.breach(message));

    let failed = &comparison.newly_failing;
    if !failed.is_empty() {
        let budget = setup
            .program
            .is_none()
            .then(|| format!(", budget {}", setup.budget_name()));
        let message = format!(
            "{} failed (seed {}{}; {}). {}",
            count(failed.len(), "case"),
            setup.seed,
            budget.unwrap_or_default(),
            outcome.totals(),
            first_of(failed)
        );
        breach(Gate::NoFailures, message);
    }
    // A user's program need not have a backward pass.
    if outcome.signature == Some(Signature::ForwardOnly) && setup.program.is_none() {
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
    breaches
}

fn check_overhead(outcome: &Outcome, most: f64) -> Option<Breach> {
    let Some(ratio) = outcome.checks.pace().and_then(Pace::ratio) else {
        return Some(Gate::OverheadKnown.breach("this run did not measure what the profiler adds"));
    };
    (ratio > most).then(|| {
        Gate::Overhead.breach(format!(
            "the profiler adds {ratio:.2} of the time that torch.profiler adds, and --max-overhead is {most}"
        ))
    })
}
