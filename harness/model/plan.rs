//! What a run is to check. A kept folder holds it as `plan.json`.

use serde::{Deserialize, Serialize};

use super::files::sha256;
use super::{Device, Method, Promises, Shard, Variants, word};

/// Every process runs this small backward pass after its cases, so that the gates always see one
/// and, on a GPU, a kernel.
pub const PROBE: &str = "probe";
/// The same, before its cases.
pub const FIRST_PROBE: &str = "probe.first";
/// Ranges and kernels of known length, and a step that shows each profiler's cost.
pub const TIMING_PROBE: &str = "probe.timing";
pub const PROBES: [&str; 2] = [FIRST_PROBE, PROBE];
/// Stands for a case's name in the two ranges around the import of a library.
pub const IMPORTING: &str = "import";
/// The first process of a user's program, after which the others are named.
pub const PROGRAM: &str = "program";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Plan {
    pub schema: u32,
    #[serde(flatten)]
    pub setup: Setup,
    pub cases: Vec<Case>,
}

impl Plan {
    /// The format of a kept folder.
    pub const SCHEMA: u32 = 2;
}

/// Everything about a run but its cases.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Setup {
    pub seed: u64,
    /// `None` for every overload.
    pub budget: Option<usize>,
    #[serde(default)]
    pub variants: Variants,
    pub device: Device,
    pub gpu: Option<String>,
    pub driver: Option<String>,
    pub python: String,
    pub torch: String,

    pub optrace: String,
    pub profiler: Option<ProfilerIdentity>,
    #[serde(flatten)]
    pub method: Method,
    /// The hash of the harness's scripts and recipes.
    pub workload: Option<String>,
    /// `None` for a run of ATen.
    pub library: Option<Library>,
    /// How many overloads there were to draw from, with the user's further cases of them.
    pub pool: usize,
    pub selection: Selection,
    pub shard: Option<Shard>,
    /// The user's command, if that is judged in place of the workload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<String>,
}

/// The operators that a run judges in place of ATen's, and the modules that register them.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Library {
    pub imports: Vec<String>,
    pub namespaces: Vec<String>,
}

impl Library {
    pub fn flags(&self) -> Vec<String> {
        let imports = self.imports.iter().map(|it| ["--import", it]);
        let namespaces = self.namespaces.iter().map(|it| ["--namespace", it]);
        imports
            .chain(namespaces)
            .flatten()
            .map(str::to_owned)
            .collect()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProfilerIdentity {
    /// Its words, with the program's folder left out.
    pub command: String,
    /// Of the programs and scripts that its words name, one after the other.
    pub sha256: String,
}

/// The cases of all shards together.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub cases: usize,
    /// Of their sorted names.
    pub sha256: String,
    /// A name filter left some out.
    pub filtered: bool,
}

impl Selection {
    pub fn of<'a>(names: impl Iterator<Item = &'a str>, filtered: bool) -> Self {
        let mut names: Vec<_> = names.collect();
        names.sort_unstable();
        Self {
            cases: names.len(),
            sha256: sha256(names.join("\n")),
            filtered,
        }
    }
}

impl Setup {
    /// The torch release, without a build's suffix such as `+cu130`.
    pub fn torch_release(&self) -> &str {
        self.torch.split('+').next().unwrap_or_default()
    }

    pub fn promises(&self) -> Promises {
        self.method.tool.promises(self.device)
    }

    /// Whose overloads are judged.
    pub fn namespaces(&self) -> String {
        let library = self.library.as_ref();
        library.map_or("ATen".to_owned(), |it| it.namespaces.join(" and "))
    }

    pub fn budget_name(&self) -> String {
        self.budget
            .map_or("all".to_owned(), |budget| budget.to_string())
    }

    /// Whether every case was asked for, if not of this shard then of another.
    pub fn asks_for_all(&self) -> bool {
        self.budget.is_none() && !self.selection.filtered && self.program.is_none()
    }

    /// What keeps two parts from belonging to one run, as `seed: 1 and 2`. Shards may differ.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let [ours, theirs] = [self, other].map(|setup| serde_json::json!(setup));
        let fields = ours.as_object().expect("a struct is an object");
        fields
            .iter()
            .filter(|&(field, value)| field != "shard" && *value != theirs[field])
            .map(|(field, value)| format!("{field}: {value} and {}", theirs[field]))
            .collect()
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub kind: Kind,
    /// The overload has a kernel written for this device, and not only a composite one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub own_kernel: bool,
    /// Set if it was found unable to run before any profiler was involved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skip: Option<Skip>,
    /// In an attempt, the labels of the variants that it runs together.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub variants: Vec<String>,
}

impl Case {
    /// A probe is judged as a case is, but is in no plan and no report.
    pub fn probe(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            kind: Kind::Probe,
            own_kernel: false,
            skip: None,
            variants: Vec::new(),
        }
    }

    pub fn program(name: &str) -> Self {
        Self {
            kind: Kind::Program,
            ..Self::probe(name)
        }
    }

    /// Its kind follows from its name.
    #[cfg(test)]
    pub fn named(name: &str) -> Self {
        let kind = match name {
            _ if name.starts_with(super::OPERATOR_PREFIX) => Kind::Aten,
            _ if name.starts_with("scenario") => Kind::Scenario,
            _ => Kind::Structural,
        };
        Self {
            kind,
            ..Self::probe(name)
        }
    }
}

#[cfg(test)]
impl Plan {
    /// A full sweep on a GPU, where these are all the cases.
    pub fn of_names(names: &[&str]) -> Self {
        let cases: Vec<_> = names.iter().copied().map(Case::named).collect();
        let plan = serde_json::json!({
            "schema": Self::SCHEMA, "seed": 1, "device": "cuda", "python": "3.12", "torch": "2.11.0+cu130",
            "optrace": "0", "pool": cases.iter().filter(|case| case.kind == Kind::Aten).count(),
            "selection": Selection::of(names.iter().copied(), false), "cases": cases,
        });
        Self::deserialize(plan).unwrap()
    }
}

/// A run lists its cases in this order, and then by name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// One call of an overload, also of a library's.
    Aten,
    Structural,
    /// A whole program.
    Scenario,
    /// A process of the user's own program.
    Program,
    #[serde(skip)]
    Probe,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skip {
    pub category: SkipCategory,
    pub reason: String,
}

/// Why a case has no verdict. Under the exact rule, none of these is the profiler's doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SkipCategory {
    /// The search found no arguments that the overload accepts.
    ArgumentBuilderGap,
    /// The overload takes dimension names, and its table has no call of its public function.
    NamedDimensions,
    NeedsGpu,
    /// The case builds code, and the machine has no compiler.
    NeedsCompiler,
    /// The overload is for a device or library that is not here.
    OtherBackend,
    /// This torch refuses every call of it.
    AlwaysRaises,
    /// With the right inputs it crashes, hangs or leaves their bounds.
    CrashesInTorch,
    /// Every call that it accepts returns an empty result.
    NoWork,
    /// The case raised, or killed the process, with no profiler running.
    WorkloadRuntimeError,
    /// PyTorch reports this operator to no profiler.
    NoReferenceEvent,
    /// torch.profiler's own record of the case has a hole.
    ReferenceIncomplete,
    /// The run ended before it came to the case.
    NotRun,
    /// On an AMD GPU, it cannot run and is known to be NVIDIA's.
    NvidiaOnly,
    /// On an AMD GPU, it cannot run and is known to crash there.
    KnownRocmCrash,
    /// Both sides agree that the case has nothing that this profiler promises to record.
    NothingPromised,
    /// The overlap rule found no marker for a structural case.
    StructuralMarkerGap,
    /// The overlap rule found no marker for an overload that launches no kernel.
    NoKernelInGroundTruth,
}

impl SkipCategory {
    pub fn name(self) -> String {
        word(self)
    }

    pub fn because(self, reason: impl Into<String>) -> Skip {
        Skip {
            category: self,
            reason: reason.into(),
        }
    }
}
