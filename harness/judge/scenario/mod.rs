//! The verdict on a scenario that is a program of its own. What would break a gate fails its case.

mod fault;
mod model;
#[cfg(test)]
mod tests;

use super::Findings;
use crate::evidence::{Ran, Scenario};
use crate::model::{CaseResult, Setup};

pub fn findings(Scenario { case, details, ran }: &Scenario, setup: &Setup) -> Findings {
    let (result, stand_in) = match ran {
        Ran::Skipped(skip) => (CaseResult::new(case, skip.clone()), false),
        Ran::Fault(told) => (
            fault::judge(case, told),
            told.tally.as_ref().is_ok_and(|it| it.recording.is_stand_in),
        ),
        Ran::Model(ran) => (
            model::judge(case, &ran.0, &ran.1, setup),
            ran.0.profiled.recording.is_stand_in,
        ),
    };
    Findings {
        judged: vec![CaseResult {
            details: *details,
            ..result
        }],
        stand_in,
        ..Findings::default()
    }
}
