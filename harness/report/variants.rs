//! What a report says of a run's variants.

use optrace::support::terminal::count;

use crate::model::{CaseResult, Device, Outcome, Variants, Varied, word};

const NAMED: usize = 8;

fn sum(outcome: &Outcome, of: impl Fn(&Varied) -> usize) -> usize {
    outcome
        .cases
        .iter()
        .flat_map(|it| &it.variants)
        .map(of)
        .sum()
}

/// `None` in a run without variants.
pub fn passed(outcome: &Outcome) -> Option<usize> {
    (outcome.setup.variants != Variants::None).then(|| sum(outcome, |it| it.passed.len()))
}

/// `all; 210 passed, 0 failed, 2 not judged`.
pub fn fact(outcome: &Outcome) -> Option<String> {
    let kernels = match outcome.setup.device {
        Device::Cpu => String::new(),
        _ => format!(" with {}", count(sum(outcome, |it| it.kernels), "kernel")),
    };
    Some(format!(
        "{}; {} passed{kernels}, {} failed, {} not judged",
        word(outcome.setup.variants),
        passed(outcome)?,
        sum(outcome, |it| it.failed.len()),
        sum(outcome, |it| it.not_judged.len()),
    ))
}

/// Under a failure: the larger variants that fail too, and the script.
pub fn notes(case: &CaseResult) -> Vec<String> {
    let Some(varied) = &case.variants else {
        return Vec::new();
    };
    let others = varied.failed.get(1..).filter(|it| !it.is_empty());
    let others = others.map(|labels| {
        let (named, more) = labels.split_at(labels.len().min(NAMED));
        match (named.join(", "), more.len()) {
            (named, 0) => format!("also failing: {named}"),
            (named, more) => format!("also failing: {named}, and {more} more"),
        }
    });
    let script = varied
        .script
        .iter()
        .map(|it| format!("script: {}", it.path));
    others.into_iter().chain(script).collect()
}
