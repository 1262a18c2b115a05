//! Which profiler a run judges, what that profiler promises, and by which rule it is judged.

use std::fmt;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::spec::{Format, MarkerForm, Promise, Ranges, Spec};
use super::{Device, NVTX_PREFIX, word};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Tool {
    #[default]
    Optrace,
    RocprofCompute,
    EmitNvtx,
    TorchProfiler,
    /// By a file of the user's.
    Described(&'static Spec),
}

/// In the order of [`Tool::BUILT_IN`].
#[rustfmt::skip]
static SPECS: LazyLock<[Spec; 4]> = LazyLock::new(|| {
    use {Format::*, MarkerForm::*, Promise::*, Ranges::*};
    let spec = |name: &str, format, markers, ranges, promises: &[Promise]| Spec {
        name: name.to_owned(), format, markers, ranges, promises: promises.iter().copied().collect(),
    };
    [
        spec("optrace", Rocpd, Stacked, RecordFunction,
            &[Kernels, Copies, Graphs, Operators, UserRanges, FirstCalls, Times, PythonMarkers, Links, Fields]),
        spec("rocprof-compute", Rocprofv3Csv, StackedOrFlat, Roctx, &[Kernels, Operators, AmdMarkers]),
        spec("emit-nvtx", Ncu, Plain, RecordFunction, &[Kernels, UserRanges]),
        spec("torch-profiler", KinetoJson, Plain, RecordFunction,
            &[Kernels, Copies, Operators, UserRanges, FirstCalls, Times, KeyAverages]),
    ]
});

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    #[default]
    Exact,
    Overlap,
}

/// Results of different methods never go into one report or one baseline.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "StoredMethod", try_from = "StoredMethod")]
pub struct Method {
    pub tool: Tool,
    pub rule: Rule,
}

#[derive(Serialize, Deserialize)]
struct StoredMethod {
    profiler_name: Option<String>,
    /// `None` for a built-in profiler.
    profiler_spec: Option<Spec>,
    #[serde(default)]
    verdict_rule: Rule,
}

impl From<Method> for StoredMethod {
    fn from(Method { tool, rule }: Method) -> Self {
        Self {
            profiler_name: Some(tool.name()),
            profiler_spec: tool.own_spec().cloned(),
            verdict_rule: rule,
        }
    }
}

impl TryFrom<StoredMethod> for Method {
    type Error = anyhow::Error;

    fn try_from(stored: StoredMethod) -> Result<Self> {
        Ok(Self {
            tool: Tool::stored(stored.profiler_name.as_deref(), stored.profiler_spec)?,
            rule: stored.verdict_rule,
        })
    }
}

/// What the judge holds a profiler to. All promise each kernel's name, count and path of operators.
#[derive(Debug, Clone, Copy)]
pub struct Promises {
    /// Operators that launch no kernel.
    pub idle_operators: bool,
    /// Records of every scope, and not only operators and autograd nodes.
    pub user_ranges: bool,
    /// The workload opens its own ranges as plain ROCTX ranges, which are in no marker's path.
    pub roctx: bool,
    pub copies: bool,
    /// A marker tells an operator from an autograd node, and both from a Python call.
    pub roles: bool,
    /// A C++ tier, whose markers have sentinels and spell out their paths.
    pub sentinels: bool,
    /// The forward and inherited frames of backward paths, parent ids and backend suffixes.
    pub links: bool,
    /// All of a case, and not only its measured round.
    pub first_calls: bool,
    /// The ranges and kernels of known length, on a clock of any origin.
    pub times: bool,
    /// Times, launch data and details, in optrace's own database and for the whole process.
    pub fields: bool,
    /// The trace and `key_averages()` agree with the raw events of their own session.
    pub averages: bool,
    /// Its trace gives work to whichever range is open at the launch, even an asynchronous one.
    pub owns_by_time: bool,
    pub markers: Markers,
    /// A replayed kernel belongs to the operator that captured it, and not to the replay.
    pub graphs: bool,
}

/// Which Python calls get a marker.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Markers {
    Optraces,
    Amds,
    None,
}

impl Markers {
    pub fn include(self, name: &str) -> bool {
        match self {
            Self::Optraces => true,
            Self::Amds => {
                name != "torch.autograd.backward"
                    && !name.starts_with("triton.")
                    && !name.starts_with(NVTX_PREFIX)
            }
            Self::None => false,
        }
    }
}

impl Tool {
    pub const BUILT_IN: [Self; 4] = [
        Self::Optrace,
        Self::RocprofCompute,
        Self::EmitNvtx,
        Self::TorchProfiler,
    ];

    /// A run has few specs, and each lasts to its end.
    pub fn described(spec: Spec) -> Result<Self> {
        spec.check()?;
        ensure!(
            SPECS.iter().all(|own| own.name != spec.name),
            "`{}` is the name of a built-in profiler; choose another",
            spec.name
        );
        Ok(Self::Described(Box::leak(Box::new(spec))))
    }

    /// As a kept folder, a report or a baseline names it.
    pub fn stored(name: Option<&str>, spec: Option<Spec>) -> Result<Self> {
        let Some(name) = name.or(spec.as_ref().map(|it| &*it.name)) else {
            return Ok(Self::default());
        };
        if let Some(spec) = spec.clone() {
            ensure!(spec.name == name, "the profiler {name} has another's spec");
            return Self::described(spec);
        }
        let found = Self::BUILT_IN.into_iter().find(|it| it.spec().name == name);
        found.with_context(|| format!("the profiler `{name}` is not built in, and has no spec"))
    }

    pub fn spec(self) -> &'static Spec {
        match self {
            Self::Optrace => &SPECS[0],
            Self::RocprofCompute => &SPECS[1],
            Self::EmitNvtx => &SPECS[2],
            Self::TorchProfiler => &SPECS[3],
            Self::Described(spec) => spec,
        }
    }

    /// `None` for a built-in profiler.
    pub fn own_spec(self) -> Option<&'static Spec> {
        matches!(self, Self::Described(_)).then(|| self.spec())
    }

    pub fn name(self) -> String {
        self.spec().name.clone()
    }

    /// The names of the promises that a run on this device checks.
    pub fn promised(self, device: Device) -> Vec<String> {
        let applies = |promise: &&Promise| match promise {
            Promise::Graphs => self.promises(device).graphs && device != Device::Cpu,
            _ => device != Device::Cpu || !promise.needs_a_gpu(),
        };
        let promises = self.spec().promises.iter().filter(applies);
        promises.map(|promise| promise.name()).collect()
    }

    pub fn promises(self, device: Device) -> Promises {
        let spec = self.spec();
        Promises {
            idle_operators: spec.has(Promise::Operators),
            user_ranges: spec.has(Promise::UserRanges),
            roctx: spec.ranges == Ranges::Roctx,
            copies: spec.has(Promise::Copies),
            roles: spec.markers != MarkerForm::Plain,
            sentinels: matches!(
                spec.markers,
                MarkerForm::Stacked | MarkerForm::StackedOrFlat
            ),
            links: spec.has(Promise::Links),
            first_calls: spec.has(Promise::FirstCalls),
            times: spec.has(Promise::Times),
            fields: spec.has(Promise::Fields),
            averages: spec.has(Promise::KeyAverages),
            owns_by_time: spec.format == Format::KinetoJson,
            markers: match () {
                _ if spec.has(Promise::PythonMarkers) => Markers::Optraces,
                _ if spec.has(Promise::AmdMarkers) => Markers::Amds,
                _ => Markers::None,
            },
            // rocprofv3 tells nothing of a graph's nodes.
            graphs: spec.has(Promise::Graphs) && device != Device::Rocm,
        }
    }

    /// What it lacks, if it cannot be judged on this device.
    pub fn needs(self, device: Device) -> Option<&'static str> {
        let spec = self.spec();
        match (self, device) {
            (Self::RocprofCompute, Device::Cuda) => Some("an AMD GPU, or --device cpu"),
            (Self::EmitNvtx, Device::Cpu | Device::Rocm) => Some("an NVIDIA GPU"),
            (_, Device::Cpu) => {
                (!spec.has(Promise::Operators)).then_some("a GPU, or the promise `operators`")
            }
            _ => (!spec.has(Promise::Kernels)).then_some("--device cpu, or the promise `kernels`"),
        }
    }
}

impl Promises {
    /// What the exact verdict on optrace checks in the trees, and these do not.
    fn unchecked(self, device: Device) -> Vec<&'static str> {
        let on_gpu = device != Device::Cpu;
        [
            (!self.idle_operators, "operators that launch no kernel"),
            (
                !self.user_ranges,
                "record_function ranges and TorchScript functions",
            ),
            (on_gpu && !self.copies, "copies and fills"),
            (!self.roles, "sentinels and tiers"),
            (
                self.roles && !self.sentinels,
                "sentinels and the paths in markers, as the markers are flat",
            ),
            (!self.links, "links from backward to forward"),
            (self.roles && !self.links, "parent ids and backend suffixes"),
            (
                self.markers == Markers::Amds,
                "markers of torch.autograd.backward and Triton, and torch.* markers that a case does not ask for",
            ),
            (
                self.markers == Markers::None,
                "markers of modules, optimizers and other Python calls",
            ),
            (
                on_gpu && !self.graphs,
                "which operator captured a graph's kernel",
            ),
        ]
        .into_iter()
        .filter_map(|(is_unchecked, what)| is_unchecked.then_some(what))
        .collect()
    }
}

impl Method {
    /// `is_flat` says that the run's markers were.
    pub fn unchecked(self, device: Device, is_flat: bool) -> Vec<&'static str> {
        if self.rule == Rule::Overlap {
            return vec![
                "the tree of operators",
                "the counts and owners of kernels",
                "which case a marker or kernel is of",
                "copies and fills",
                "the paths and source lines of markers",
            ];
        }
        let mut promises = self.tool.promises(device);
        promises.sentinels &= !is_flat;
        promises.unchecked(device)
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.own_spec() {
            Some(spec) => write!(f, "--profiler-spec {}", serde_json::json!(spec)),
            None => write!(f, "--profiler {}", self.name()),
        }
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} --verdict {}", self.tool, word(self.rule))
    }
}
