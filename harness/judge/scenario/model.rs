//! Sums up the verdicts on a model's processes, which are those on a user's program.

use crate::evidence::ProgramEvidence;
use crate::judge::{program, results};
use crate::model::{
    Case, CaseLog, CaseResult, Checks, Exit, Failure, Outcome, Seen, Setup, SkipCategory, Status,
    Subject, Verdict,
};

/// Other cases of the run may check these, and its report would then not name them.
const NEVER_COMPARED: &str = "the times of ranges, and call counts";

pub fn judge(
    case: &Case,
    evidence: &ProgramEvidence,
    results: &[CaseLog; 3],
    setup: &Setup,
) -> CaseResult {
    let outcome = program::outcome(evidence, setup);
    let mut seen = Seen::default();
    for own in outcome.cases.iter().flat_map(|it| &it.seen) {
        seen.operators.extend_from_slice(&own.operators);
        seen.reference_kernels
            .extend_from_slice(&own.reference_kernels);
        seen.profiled_kernels
            .extend_from_slice(&own.profiled_kernels);
        seen.copies += own.copies;
    }
    seen.checks = named(&outcome.checks, &case.name);
    let computed = results::check(results.each_ref(), setup.device, &mut seen.checks);
    CaseResult {
        operators: seen.operators.len(),
        kernels: seen.reference_kernels.len(),
        copies: seen.copies,
        sentinels: outcome.sentinels(),
        seen: Some(seen),
        ..CaseResult::new(case, verdict(&outcome, computed.err()))
    }
}

/// With the scenario's name in place of those of its processes.
fn named(own: &Checks, case: &str) -> Checks {
    let mut checks = Checks {
        compared: own.compared.clone(),
        ..Checks::default()
    };
    // Models load the GPU for each other, which says nothing of the run's other attempts.
    if own.too_busy.contains_key(&Subject::Durations) {
        checks.leave_out(
            "the durations of GPU work, as the machine was too busy",
            Some(case),
        );
    }
    for what in own
        .left_out
        .keys()
        .map(String::as_str)
        .chain([NEVER_COMPARED])
    {
        checks.leave_out(what, Some(case));
    }
    checks
}

fn verdict(outcome: &Outcome, computed: Option<Failure>) -> Verdict {
    let (failing, doubts): (Vec<_>, Vec<_>) =
        (outcome.faults.iter()).partition(|it| it.gate.exit() == Exit::Failed);
    let whole = |reason: &str| Failure::Whole {
        reason: reason.to_owned(),
    };
    let mut failures: Vec<_> = failing.iter().map(|it| whole(&it.message)).collect();
    for case in outcome.with_status(Status::Fail) {
        let process = case.name.clone();
        failures.extend((outcome.cases.len() > 1).then_some(Failure::InProcess { process }));
        failures.extend_from_slice(case.verdict.failures());
    }
    failures.extend(computed);
    let incomplete = |why: &str| SkipCategory::ReferenceIncomplete.because(why).into();
    match (doubts.first(), outcome.with_status(Status::Skip).next()) {
        _ if !failures.is_empty() => Verdict::Fail(failures),
        (Some(doubt), _) => incomplete(&doubt.message),
        (_, Some(skipped)) => skipped.verdict.clone(),
        _ if outcome.cases.is_empty() => incomplete("torch.profiler saw no operator"),
        _ => Verdict::Pass,
    }
}
