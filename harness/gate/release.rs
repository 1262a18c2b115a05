//! Whether a run allows a release.

use optrace::support::terminal::count;
use serde::Serialize;

use super::Comparison;
use crate::model::{
    Breach, CaseResult, Device, Exit, Kind, Outcome, Rule, Signature, SkipCategory, Status, Tool,
    Variants, word,
};

/// A sweep that skips more than the rest says too little, whatever the reasons.
const LEAST_PERCENT_VERIFIED: usize = 80;
const MOST_PERCENT_WAIVED: usize = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Advice {
    Ship,
    Block,
    Inconclusive,
}

#[derive(Debug, Clone, Serialize)]
pub struct Release {
    pub verdict: Advice,
    pub reason: String,
}

impl Advice {
    pub fn name(self) -> String {
        word(self)
    }
}

/// Torch has overloads that cannot be called, but every other case runs if torch has its function.
fn is_a_lost_check(case: &CaseResult) -> bool {
    let skip = case.skip_category();
    case.kind != Kind::Aten
        && skip.is_some_and(|skip| {
            !matches!(
                skip,
                SkipCategory::NeedsGpu | SkipCategory::NothingPromised | SkipCategory::AlwaysRaises
            )
        })
}

pub fn decide(outcome: &Outcome, comparison: &Comparison, breaches: &[Breach]) -> Release {
    let waived = comparison.waived.len();
    let release = |verdict, reason: &str| Release {
        verdict,
        reason: match waived {
            0 => reason.to_owned(),
            _ => format!("{reason}; {} waived", count(waived, "failure")),
        },
    };
    let names = |exit: Option<Exit>| {
        let gates = breaches.iter().map(|breach| breach.gate);
        let gates = gates.filter(|gate| exit.is_none_or(|exit| gate.exit() == exit));
        let names: Vec<_> = gates.map(|gate| gate.name()).collect();
        (!names.is_empty()).then(|| format!("these gates do not hold: {}", names.join(", ")))
    };
    if let Some(reason) = names(Some(Exit::Failed)) {
        return release(Advice::Block, &reason);
    }
    let verified = outcome.with_status(Status::Pass).count();
    let promised = outcome.cases.len() - outcome.skipped(SkipCategory::NothingPromised).count();
    let (tool, device) = (outcome.setup.method.tool, outcome.setup.device);
    let doubt = if let Some(reason) = names(None) {
        reason
    } else if outcome.setup.method.rule == Rule::Overlap {
        "the overlap rule is for comparison, and never says ship".to_owned()
    } else if outcome.setup.library.is_some() {
        "a run with --namespace judges only those operators, and never says ship".to_owned()
    } else if outcome.setup.program.is_some() {
        "one program shows too little of a profiler, and never says ship".to_owned()
    } else if outcome.stand_in {
        "the GPU's tracer was a stand-in, which never says ship".to_owned()
    } else if !outcome.is_full_sweep() {
        "only a full sweep (--coverage-all, with no filter, and all shards merged) can say ship"
            .to_owned()
    } else if tool == Tool::Optrace && outcome.signature != Some(Signature::Full) {
        "only the C++ tier can say ship".to_owned()
    } else if waived * 100 > outcome.cases.len() * MOST_PERCENT_WAIVED {
        format!("a run cannot ship with more than {MOST_PERCENT_WAIVED}% of its cases waived")
    } else if let Some(what) = outcome
        .checks
        .missing_to_ship(device, tool.promises(device))
    {
        format!("the run did not check {what}")
    } else if comparison.is_from_a_sample {
        "the baseline is of a sample, so a lost case could go unseen; bless a full sweep".to_owned()
    } else if let Some(name) = &comparison.unlisted_skip {
        format!("{name} is skipped, and the baseline does not have it; bless a full sweep")
    } else if let Some(case) = outcome.cases.iter().find(|case| is_a_lost_check(case)) {
        format!("{} was not checked: {}", case.name, case.headline())
    } else if verified * 100 < promised * LEAST_PERCENT_VERIFIED {
        format!("fewer than {LEAST_PERCENT_VERIFIED}% of the cases were verified")
    } else {
        let mut reason = "a full sweep on the C++ tier passed".to_owned();
        if tool != Tool::Optrace {
            reason = format!(
                "a full sweep passed for what {} promises only, which is {}, and left {} unchecked",
                tool.name(),
                tool.promised(device).join(", "),
                count(outcome.unchecked().len(), "subject")
            );
        } else if device == Device::Cpu {
            reason += ", for operators only";
        }
        if outcome.setup.variants != Variants::All {
            reason += &format!(", with --variants {}", word(outcome.setup.variants));
        }
        if comparison.baseline.is_none() {
            reason += ", with no baseline to compare";
        }
        return release(Advice::Ship, &reason);
    };
    release(Advice::Inconclusive, &doubt)
}
