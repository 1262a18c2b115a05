//! The attempts of a run so far: which cases need another, and what they add up to.

mod variants;

use std::collections::HashMap;

use super::durations::Of;
use super::findings::Findings;
use super::{durations, rocm};
use crate::model::{
    Breach, Case, CaseResult, Checks, Device, Durations, Gate, Outcome, Plan, Seen, Sentinels,
    Side, Signature, SkipCategory, Status, VARIANT, Verdict,
};

#[derive(Default)]
pub struct History {
    /// What each attempt at a case gave.
    tries: HashMap<String, Vec<CaseResult>>,
    /// Why torch.profiler cannot be trusted in a case's last attempt, if it cannot.
    distrust: HashMap<String, Option<String>>,
    faults: Vec<Breach>,
    has_closed: bool,
    checks: Checks,
    durations: Durations,
    signature: Option<Signature>,
    probe: Option<Sentinels>,
    tracer: Option<String>,
    stand_in: bool,
    /// The highest attempt's number, and whether it crashed.
    newest: (u32, bool),
}

impl History {
    /// Returns the groups of cases that need another attempt because of this one.
    pub fn add(&mut self, number: u32, findings: Findings) -> Vec<Vec<String>> {
        let Findings {
            judged,
            mut void,
            distrust,
            ..
        } = findings;
        // A scenario with processes of its own has no probe.
        if findings.crashed || findings.is_closed {
            self.newest = self.newest.max((number, findings.crashed));
        }
        self.faults.extend(findings.faults);
        self.has_closed |= findings.is_closed;
        self.checks.add(&findings.checks);
        self.durations.add(&findings.durations);
        self.signature = self.signature.into_iter().chain(findings.signature).min();
        self.probe = self.probe.into_iter().chain(findings.probe).min();
        self.tracer = self.tracer.take().or(findings.tracer);
        self.stand_in |= findings.stand_in;
        if judged.is_empty() {
            self.faults.extend(distrust.as_deref().map(distrusted));
        }
        let mut again = Vec::new();
        for mut result in judged {
            // No report lists what variants held, which is most of a sweep.
            if let Some(seen) = result
                .seen
                .as_mut()
                .filter(|_| result.name.contains(VARIANT))
            {
                (
                    seen.operators,
                    seen.reference_kernels,
                    seen.profiled_kernels,
                ) = Default::default();
            }
            let name = result.name.clone();
            self.distrust.insert(name.clone(), distrust.clone());
            let tries = self.tries.entry(name.clone()).or_default();
            tries.push(result);
            if !is_settled(tries) {
                again.push(name);
            }
        }
        void.push(again);
        void.retain(|group| !group.is_empty());
        void
    }

    pub fn needs_an_attempt(&self, case: &Case) -> bool {
        case.skip.is_none() && !is_settled(self.tries_of(case))
    }

    /// Whether both sides have run a probe since the last crash.
    pub fn is_closed(&self) -> bool {
        self.has_closed && !self.newest.1
    }

    fn tries_of(&self, case: &Case) -> &[CaseResult] {
        self.tries.get(&case.name).map_or(&[], Vec::as_slice)
    }

    fn result_of(&self, case: &Case) -> CaseResult {
        result(case, self.tries_of(case))
    }

    pub fn outcome(&self, plan: &Plan) -> Outcome {
        let mut faults = self.faults.clone();
        let (mut cases, mut checks, mut durations) =
            (Vec::new(), self.checks.clone(), self.durations.clone());
        let mut tally = variants::Tally::default();
        for case in &plan.cases {
            let mut result = self.result_of(case);
            let variants = self.add_variants((plan, case), &mut result, &mut tally, &mut checks);
            if let (Device::Rocm, Verdict::Skip(skip)) = (plan.setup.device, &mut result.verdict) {
                skip.category = rocm::explain(&case.name, skip.category);
            }
            for part in variants.iter().chain([&result]) {
                let distrust = self.distrust.get(&part.name).and_then(Option::as_deref);
                faults.extend(distrust.map(distrusted));
                if let Some(seen) = &part.seen {
                    checks.add(&seen.checks);
                    durations.add(&seen.durations);
                }
            }
            cases.push(result);
        }
        faults.extend(tally.check());
        faults.extend(durations::check(&durations, Of::Run, &mut checks));
        if !self.is_closed() {
            let message = "the run did not end with a probe that both sides saw";
            faults.push(Gate::Complete.breach(message));
        }
        Outcome {
            setup: plan.setup.clone(),
            period: None,
            tracer: self.tracer.clone(),
            stand_in: self.stand_in,
            signature: self.signature,
            probe: self.probe,
            faults,
            checks,
            cases,
            self_test: Vec::new(),
        }
    }
}

fn distrusted(why: &str) -> Breach {
    Gate::Reference.breach(format!("torch.profiler's run cannot be trusted: {why}"))
}

fn first_failure(tries: &[CaseResult]) -> Option<usize> {
    tries.iter().position(|each| each.status() == Status::Fail)
}

/// A FAIL gets one more attempt, and so does a skip that a fresh process might cure.
fn is_settled(tries: &[CaseResult]) -> bool {
    use SkipCategory::{ReferenceIncomplete, WorkloadRuntimeError};

    match (first_failure(tries), tries) {
        (Some(first), _) => first + 1 < tries.len(),
        (_, []) => false,
        (_, [only]) => !matches!(
            only.skip_category(),
            Some(ReferenceIncomplete | WorkloadRuntimeError)
        ),
        _ => true,
    }
}

/// One failure is enough: no later attempt clears it.
fn result(case: &Case, tries: &[CaseResult]) -> CaseResult {
    let failure = first_failure(tries);
    let Some(decisive) = failure.or(tries.len().checked_sub(1)) else {
        let not_run = || SkipCategory::NotRun.because("the run ended before this case");
        return CaseResult::new(case, case.skip.clone().unwrap_or_else(not_run));
    };
    let mut result = tries[decisive].clone();
    if tries.len() > 1 {
        result.attempts = tries.iter().map(|each| each.verdict.clone()).collect();
    }
    let later = failure.map_or(&[][..], |failure| &tries[failure..]);
    let passed = later.iter().find(|each| each.status() == Status::Pass);
    result.flaky = passed.map(|passed| side_that_varied(&result, passed));
    result
}

fn side_that_varied(failed: &CaseResult, passed: &CaseResult) -> Side {
    let differs = |shape: fn(&Seen) -> Option<u64>| {
        failed.seen.as_ref().and_then(shape) != passed.seen.as_ref().and_then(shape)
    };
    match (
        differs(|it| it.reference_shape),
        differs(|it| it.profiled_shape),
    ) {
        (true, true) => Side::Both,
        (true, false) => Side::Reference,
        // What the trees leave out is the profiler's alone.
        (false, _) => Side::Profiler,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Failure;

    fn try_of(letter: char, shapes: (u64, u64)) -> CaseResult {
        let verdict = match letter {
            'P' => Verdict::Pass,
            'F' => Failure::NeverReached.into(),
            'H' => Verdict::Skip(SkipCategory::ReferenceIncomplete.because("a hole")),
            _ => Verdict::Skip(SkipCategory::NoReferenceEvent.because("no event")),
        };
        let seen = Seen {
            reference_shape: Some(shapes.0),
            profiled_shape: Some(shapes.1),
            ..Seen::default()
        };
        CaseResult {
            seen: Some(seen),
            ..CaseResult::new(&Case::named("x"), verdict)
        }
    }

    fn tries(letters: &str) -> Vec<CaseResult> {
        letters
            .chars()
            .map(|letter| try_of(letter, (0, 0)))
            .collect()
    }

    fn result_of(tries: &[CaseResult]) -> CaseResult {
        result(&Case::named("x"), tries)
    }

    #[test]
    fn a_failure_or_a_hole_gets_exactly_one_more_attempt() {
        for letters in ["", "F", "H", "HF"] {
            assert!(!is_settled(&tries(letters)), "{letters}");
        }
        for letters in ["P", "N", "FF", "FP", "FH", "HH", "HP", "HFP"] {
            assert!(is_settled(&tries(letters)), "{letters}");
        }
    }

    #[test]
    fn no_retry_clears_a_failure() {
        for (letters, status, flaky) in [
            ("FP", Status::Fail, true),
            ("HFP", Status::Fail, true),
            ("FH", Status::Fail, false),
            ("FF", Status::Fail, false),
            ("HP", Status::Pass, false),
            ("HH", Status::Skip, false),
        ] {
            let result = result_of(&tries(letters));
            assert_eq!(
                (
                    result.status(),
                    result.flaky.is_some(),
                    result.attempts.len()
                ),
                (status, flaky, letters.len())
            );
        }
    }

    #[test]
    fn the_side_that_varied_is_named() {
        let side = |shapes| result_of(&[try_of('F', shapes), try_of('P', (1, 1))]).flaky;
        assert_eq!(
            [(1, 2), (2, 1), (2, 3), (1, 1)].map(side),
            [Side::Profiler, Side::Reference, Side::Both, Side::Profiler].map(Some)
        );
    }
}
