//! The scenarios that are programs of their own.

use super::{Details, Device, Method, Rule, Skip, SkipCategory};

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
