//! The scenarios that are programs of their own, and which scenarios a run has.

use super::{Details, Device, Method, Rule, Skip, SkipCategory};

/// How every scenario's name starts.
const SCENARIO: &str = "scenario";

/// Each of its scenarios has an attempt to itself. Other scenarios share the workload's process.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// It states its own trace and output.
    Fault,
    /// It is judged as a user's program is.
    Model,
}

impl Family {
    pub fn of(case: &str) -> Option<Self> {
        let mut all = [Self::Fault, Self::Model].into_iter();
        all.find(|family| case.starts_with(family.prefix()))
    }

    fn prefix(self) -> &'static str {
        match self {
            Self::Fault => "scenario.fault",
            Self::Model => "scenario.model",
        }
    }

    /// Whether a full sweep and the filter `scenario` leave it out.
    fn runs_only_on_request(self) -> bool {
        matches!(self, Self::Fault | Self::Model)
    }

    /// Whether a run has this scenario, of any family or none. All are outside the budget.
    pub fn plans(scenario: &str, is_a_full_sweep: bool, filter: &str) -> bool {
        match Self::of(scenario).filter(|it| it.runs_only_on_request()) {
            Some(family) => filter.starts_with(family.prefix()),
            None => is_a_full_sweep || filter.starts_with(SCENARIO),
        }
    }

    /// Unless the user chooses.
    pub fn details(self) -> Details {
        match self {
            Self::Fault => Details::Off,
            Self::Model => Details::On,
        }
    }

    /// Why such a scenario cannot be judged in this run, if it cannot.
    pub fn skip(self, method: Method, device: Device, needs_a_gpu: bool) -> Option<Skip> {
        if !method.tool.promises(device).fields || method.rule != Rule::Exact {
            let why = "it is judged only on optrace's databases, by the exact rule";
            return Some(SkipCategory::NothingPromised.because(why));
        }
        (self == Self::Fault && needs_a_gpu && device == Device::Rocm)
            .then(|| SkipCategory::NvidiaOnly.because("it calls NVIDIA's driver or CUPTI"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_runs_only_by_its_name() {
        let names = ["scenario.graph", "scenario.fault.a", "scenario.model.b"];
        for (is_a_full_sweep, filter, expected) in [
            (false, "", [false, false, false]),
            (true, "", [true, false, false]),
            (false, "scenario", [true, false, false]),
            (true, "scenario.", [true, false, false]),
            (false, "scenario.fault", [true, true, false]),
            (false, "scenario.model.b", [true, false, true]),
        ] {
            let planned = names.map(|name| Family::plans(name, is_a_full_sweep, filter));
            assert_eq!(planned, expected, "{filter}");
        }
    }
}
