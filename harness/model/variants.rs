//! Further calls of an overload, with other types, sizes and layouts than its recipe's.
//!
//! An attempt runs them as cases of their own: all together as `CASE+variants`, or one as
//! `CASE+LABEL`. No plan and no report has those names.

use serde::{Deserialize, Serialize};

use super::{Case, Method, Rule, Tool};

pub const VARIANT: char = '+';
/// Stands for a label, in the case that has all of an overload's variants.
pub const TOGETHER: &str = "variants";

/// Which of them a run has.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Variants {
    /// Also in the files of release 0.1.0.
    #[default]
    None,
    Sample,
    All,
}

impl Variants {
    /// What a run has without `--variants`. A tool that reads counters stops the GPU at each
    /// kernel, and the overlap rule is that of AMD's test, which has no variants.
    pub fn usual(budget: Option<usize>, method: Method) -> Self {
        let reads_counters = matches!(method.tool, Tool::EmitNvtx | Tool::RocprofCompute);
        match budget {
            _ if reads_counters || method.rule == Rule::Overlap => Self::None,
            Some(_) => Self::Sample,
            None => Self::All,
        }
    }
}

/// What became of one overload's valid variants. Each list has the smallest first.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Varied {
    pub passed: Vec<String>,
    pub failed: Vec<String>,
    pub not_judged: Vec<String>,
    /// How many torch.profiler saw in those that passed, with the making of their inputs.
    pub kernels: usize,
    /// Of a case that failed.
    pub script: Option<Script>,
}

/// Repeats a call with nothing but torch.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Script {
    pub path: String,
    pub source: String,
}

pub fn without_variant(case: &str) -> &str {
    case.split_once(VARIANT).map_or(case, |(name, _)| name)
}

impl Case {
    pub fn variant(&self, label: &str) -> Self {
        Self {
            name: format!("{}{VARIANT}{label}", self.name),
            ..self.clone()
        }
    }

    /// The overload's name, if this case has all its variants.
    pub fn all_variants_of(&self) -> Option<&str> {
        let (name, label) = self.name.split_once(VARIANT)?;
        (label == TOGETHER).then_some(name)
    }
}
