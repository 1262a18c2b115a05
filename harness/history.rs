//! The attempts of a run so far: which cases need another, and what they add up to. No I/O.

use std::collections::HashMap;

use crate::findings::Findings;
use crate::gates::{Breach, Gate};
use crate::judge::{Judgement, Verdict};
use crate::outcome::{CaseResult, Outcome, Side};
use crate::plan::{Case, Device, Plan, SkipCategory};
use crate::rocm;
use crate::signature::{Sentinels, Signature};

#[derive(Default)]
pub struct History {
    tries: HashMap<String, Vec<Try>>,
    faults: Vec<Breach>,
    signature: Option<Signature>,
    probe: Option<Sentinels>,
    tracer: Option<String>,
    stand_in: bool,
    /// The highest attempt's number, and whether it crashed.
    newest: (u32, bool),
}

struct Try {
    judgement: Judgement,
    distrust: Option<String>,
}

impl Try {
    fn failed(&self) -> bool {
        matches!(self.judgement.verdict, Verdict::Fail(_))
    }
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
        self.newest = self.newest.max((number, findings.crashed));
        self.faults.extend(findings.faults);
        self.signature = self.signature.into_iter().chain(findings.signature).min();
        self.probe = self.probe.into_iter().chain(findings.probe).min();
        self.tracer = self.tracer.take().or(findings.tracer);
        self.stand_in |= findings.stand_in;
        if judged.is_empty() {
            self.faults.extend(distrust.as_deref().map(distrusted));
        }
        let mut again = Vec::new();
        for (name, judgement) in judged {
            let tries = self.tries.entry(name.clone()).or_default();
            tries.push(Try {
                judgement,
                distrust: distrust.clone(),
            });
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
        self.signature.is_some() && !self.newest.1
    }

    fn tries_of(&self, case: &Case) -> &[Try] {
        self.tries.get(&case.name).map_or(&[], Vec::as_slice)
    }

    /// `rerun` gives the command that runs one case alone.
    pub fn outcome(&self, plan: &Plan, rerun: impl Fn(&str) -> String) -> Outcome {
        let mut faults = self.faults.clone();
        let mut cases = Vec::new();
        for case in &plan.cases {
            let tries = self.tries_of(case);
            let last = tries.last().and_then(|last| last.distrust.as_deref());
            faults.extend(last.map(distrusted));
            let mut result = result(case, tries, || rerun(&case.name));
            if plan.setup.device == Device::Rocm {
                let explain = |category| rocm::explain(&case.name, category);
                result.skip_category = result.skip_category.map(explain);
            }
            cases.push(result);
        }
        if !self.is_closed() {
            let message = "the run did not end with a probe that both sides saw";
            faults.push(Gate::Complete.breach(message));
        }
        Outcome {
            setup: plan.setup.clone(),
            tracer: self.tracer.clone(),
            stand_in: self.stand_in,
            signature: self.signature,
            probe: self.probe,
            faults,
            cases,
            self_test: Vec::new(),
        }
    }
}

fn distrusted(why: &str) -> Breach {
    Gate::Reference.breach(format!("torch.profiler's run cannot be trusted: {why}"))
}

/// A FAIL gets one more attempt, and so does a skip that a fresh process might cure.
fn is_settled(tries: &[Try]) -> bool {
    if let Some(first) = tries.iter().position(Try::failed) {
        return first + 1 < tries.len();
    }
    match tries {
        [] => false,
        [only] => !matches!(&only.judgement.verdict, Verdict::Skip(skip) if matches!(
            skip.category,
            SkipCategory::ReferenceIncomplete | SkipCategory::WorkloadRuntimeError
        )),
        _ => true,
    }
}

/// One failure is enough: no later attempt clears it.
fn result(case: &Case, tries: &[Try], rerun: impl FnOnce() -> String) -> CaseResult {
    let failure = tries.iter().position(Try::failed);
    let Some(decisive) = failure.or(tries.len().checked_sub(1)) else {
        let not_run = || SkipCategory::NotRun.because("the run ended before this case");
        let skip = case.skip.clone().unwrap_or_else(not_run);
        return CaseResult::new(case, &Verdict::Skip(skip).into());
    };
    let mut result = CaseResult::new(case, &tries[decisive].judgement);
    if tries.len() > 1 {
        result.attempts = tries
            .iter()
            .map(|each| (&each.judgement.verdict).into())
            .collect();
    }
    if let Some(failure) = failure {
        result.rerun = Some(rerun());
        let mut later = tries[failure..].iter().map(|each| &each.judgement);
        let passed = later.find(|judgement| judgement.verdict == Verdict::Pass);
        result.flaky = passed.map(|passed| side_that_varied(&tries[failure].judgement, passed));
    }
    result
}

fn side_that_varied(failed: &Judgement, passed: &Judgement) -> Side {
    let (failed, passed) = (&failed.seen, &passed.seen);
    let reference = failed.reference_shape != passed.reference_shape;
    match (reference, failed.profiled_shape != passed.profiled_shape) {
        (true, true) => Side::Both,
        (true, false) => Side::Reference,
        // What the trees leave out is the profiler's alone.
        (false, _) => Side::Profiler,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::Seen;
    use crate::outcome::Status;
    use crate::plan::Kind;

    fn try_of(letter: char, shapes: (u64, u64)) -> Try {
        let verdict = match letter {
            'P' => Verdict::Pass,
            'F' => Verdict::Fail(vec!["it differs".to_owned()]),
            'H' => Verdict::Skip(SkipCategory::ReferenceIncomplete.because("a hole")),
            _ => Verdict::Skip(SkipCategory::NoReferenceEvent.because("no event")),
        };
        let seen = Seen {
            reference_shape: Some(shapes.0),
            profiled_shape: Some(shapes.1),
            ..Seen::default()
        };
        Try {
            judgement: Judgement { verdict, seen },
            distrust: None,
        }
    }

    fn tries(letters: &str) -> Vec<Try> {
        letters
            .chars()
            .map(|letter| try_of(letter, (0, 0)))
            .collect()
    }

    fn result_of(tries: &[Try]) -> CaseResult {
        let case = Case {
            name: "x".to_owned(),
            kind: Kind::Aten,
            own_kernel: false,
            skip: None,
        };
        result(&case, tries, String::new)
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
                (result.status, result.flaky.is_some(), result.attempts.len()),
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
