//! Which variants still have to run, and what they add to their overload's verdict.
//!
//! An overload's variants run as one case. Only if that fails, or has no verdict, does each run alone.

use super::History;
use crate::model::{
    Breach, Case, CaseResult, Checks, Details, Failure, Gate, Kind, Plan, SkipCategory, Status,
    TOGETHER, Variants, Varied, Verdict,
};

const LOST: &str = "variants that torch or torch.profiler did not get through";

/// Counts a run's variants that were due a verdict.
#[derive(Default)]
pub struct Tally {
    all: usize,
    lost: usize,
}

fn has_variants(plan: &Plan, case: &Case) -> bool {
    plan.setup.variants != Variants::None && case.kind == Kind::Aten && case.skip.is_none()
}

fn is_lost(result: &CaseResult) -> bool {
    use SkipCategory::{ReferenceIncomplete, WorkloadRuntimeError};

    matches!(
        result.skip_category(),
        Some(ReferenceIncomplete | WorkloadRuntimeError)
    )
}

impl History {
    /// The cases that have all variants of an overload, and need an attempt.
    pub fn due_together(&self, plan: &Plan) -> Vec<Case> {
        let overloads = plan.cases.iter().filter(|case| has_variants(plan, case));
        let together = overloads.map(|case| case.variant(TOGETHER));
        together.filter(|it| self.needs_an_attempt(it)).collect()
    }

    /// The single variants that need an attempt, each with the details that it had among the others.
    pub fn due_alone(&self, plan: &Plan) -> Vec<(Case, Details)> {
        let mut due = Vec::new();
        for case in plan.cases.iter().filter(|case| has_variants(plan, case)) {
            let together = self.result_of(&case.variant(TOGETHER));
            let alone = self.alone(case, &together).into_iter();
            let alone = alone.filter(|it| self.needs_an_attempt(it));
            due.extend(alone.map(|it| (it, together.details)));
        }
        due
    }

    /// If the recipe itself fails, nothing smaller is left to find.
    fn alone(&self, case: &Case, together: &CaseResult) -> Vec<Case> {
        let is_split = (together.status() == Status::Fail || is_lost(together))
            && self.result_of(case).status() != Status::Fail;
        let labels = together.labels.iter().filter(|_| is_split);
        labels.map(|label| case.variant(label)).collect()
    }

    /// Adds the variants to their overload's `result`, and returns the results that this rests on.
    pub(super) fn add_variants(
        &self,
        (plan, case): (&Plan, &Case),
        result: &mut CaseResult,
        tally: &mut Tally,
        checks: &mut Checks,
    ) -> Vec<CaseResult> {
        if !has_variants(plan, case) {
            return Vec::new();
        }
        let together = self.result_of(&case.variant(TOGETHER));
        let alone = self.alone(case, &together);
        let alone: Vec<_> = alone.iter().map(|it| self.result_of(it)).collect();
        let each = |index| alone.get(index).unwrap_or(&together);
        let mut varied = Varied::default();
        for (index, label) in together.labels.iter().enumerate() {
            let list = match each(index).status() {
                Status::Pass => &mut varied.passed,
                Status::Fail if index < alone.len() => &mut varied.failed,
                _ => &mut varied.not_judged,
            };
            list.push(label.clone());
        }
        let parts: Vec<_> = match alone.is_empty() {
            true => vec![&together],
            false => alone.iter().collect(),
        };
        let passed = parts.iter().filter(|it| it.status() == Status::Pass);
        varied.kernels = passed.map(|it| it.kernels).sum();
        if result.status() == Status::Pass {
            let lost = parts.iter().filter(|it| is_lost(it));
            for part in lost.inspect(|_| tally.lost += 1) {
                checks.leave_out(LOST, Some(&part.name));
            }
            tally.all += together.labels.len();
            let mut skips = parts.iter().map(|it| &it.verdict);
            if let Some(skip) = skips.find(|it| it.skip_category() == Some(SkipCategory::NotRun)) {
                result.verdict = skip.clone();
            }
        }
        let smallest_first: Vec<_> = alone.into_iter().chain([together]).collect();
        let failed = smallest_first.iter().find(|it| it.status() == Status::Fail);
        if let Some(failed) = failed.filter(|_| result.status() != Status::Fail) {
            fail(result, failed, varied.failed.first());
        }
        result.variants = Some(varied);
        smallest_first
    }
}

/// The counts stay those of the recipe, which a baseline holds.
fn fail(result: &mut CaseResult, failed: &CaseResult, label: Option<&String>) {
    let place = Failure::Variant {
        label: label.cloned(),
    };
    result.verdict = Verdict::Fail([&[place], failed.verdict.failures()].concat());
    (result.flaky, result.details) = (failed.flaky, failed.details);
    result.attempts.clone_from(&failed.attempts);
}

impl Tally {
    pub fn check(&self) -> Option<Breach> {
        (self.lost * 100 > self.all).then(|| {
            Gate::Complete.breach(format!(
                "torch or torch.profiler did not get through {} of the variants, which is over 1%",
                self.lost
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::Findings;
    use crate::model::Outcome;

    const ADD: &str = "torch.ops.aten.add";

    /// Each word is an attempt's verdict: `P` of the recipe, `variants=F` of both variants, `a=H` of one.
    fn run(words: &str) -> (Outcome, Vec<String>) {
        let mut plan = Plan::of_names(&[ADD]);
        plan.setup.variants = Variants::All;
        let mut history = History::default();
        for (number, word) in (1..).zip(words.split(' ')) {
            let (mut case, letter) = match word.split_once('=') {
                Some((label, letter)) => (plan.cases[0].variant(label), letter),
                None => (plan.cases[0].clone(), word),
            };
            if case.all_variants_of().is_some() {
                case.variants = vec!["a".into(), "b".into()];
            }
            let verdict = match letter {
                "P" => Verdict::Pass,
                "F" => Failure::NeverReached.into(),
                "H" => SkipCategory::ReferenceIncomplete.because("a hole").into(),
                _ => SkipCategory::NoReferenceEvent.because("no event").into(),
            };
            let kernels = 7 * usize::from(word.contains('='));
            let findings = Findings {
                judged: vec![CaseResult {
                    kernels,
                    ..CaseResult::new(&case, verdict)
                }],
                is_closed: true,
                ..Findings::default()
            };
            history.add(number, findings);
        }
        let alone = history.due_alone(&plan).into_iter().map(|it| it.0);
        let due = history.due_together(&plan).into_iter().chain(alone);
        let due = due.map(|it| it.name[ADD.len() + 1..].to_owned());
        (history.outcome(&plan), due.collect())
    }

    #[test]
    fn variants_run_alone_only_where_that_can_tell_more() {
        for (words, expected) in [
            ("P", "variants"),
            ("P variants=P", ""),
            ("P variants=F variants=F", "a b"),
            ("P variants=H variants=H a=P", "b"),
            ("P variants=F variants=F a=F b=P", "a"),
            ("F F variants=F variants=F", ""),
            ("N variants=N", ""),
        ] {
            assert_eq!(run(words).1.join(" "), expected, "{words}");
        }
    }

    #[test]
    fn a_failure_of_any_variant_fails_the_case_and_names_the_smallest() {
        for (words, status, start) in [
            ("P variants=P", Status::Pass, ""),
            ("P", Status::Skip, "not_run"),
            ("P variants=H variants=H a=P", Status::Skip, "not_run"),
            ("P variants=F b=F a=F", Status::Fail, "in the variant a,"),
            (
                "P variants=F a=P b=F b=P",
                Status::Fail,
                "in the variant b,",
            ),
            (
                "P variants=H variants=H b=F",
                Status::Fail,
                "in the variant b,",
            ),
            ("N variants=F a=F", Status::Fail, "in the variant a,"),
            (
                "P variants=F variants=P a=P b=P",
                Status::Fail,
                "in its variants",
            ),
            ("F variants=F", Status::Fail, "the workload never"),
            ("F variants=P", Status::Fail, "the workload never"),
        ] {
            let case = &run(words).0.cases[0];
            assert_eq!((case.status(), case.kernels), (status, 0), "{words}");
            assert!(case.headline().starts_with(start), "{}", case.headline());
        }
    }

    #[test]
    fn a_variant_without_a_verdict_is_named_and_does_not_cost_the_others() {
        let outcome = run("P variants=H variants=H a=H a=H b=P").0;
        let varied = outcome.cases[0].variants.clone().unwrap();
        assert_eq!(outcome.cases[0].status(), Status::Pass);
        assert_eq!(
            (varied.passed, varied.not_judged, varied.kernels),
            (vec!["b".into()], vec!["a".into()], 7)
        );
        assert!(outcome.checks.left_out[LOST].contains("torch.ops.aten.add+a"));
        assert_eq!(outcome.faults[0].gate, Gate::Complete);
        assert!(run("P variants=P").0.faults.is_empty());
    }
}
