//! What a run really compared, beyond the trees of its measured rounds.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Device, Promises};

/// How many cases a line of text names.
const NAMED: usize = 6;

/// Whether optrace gets `--shapes --lines` in an attempt.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Details {
    Off,
    On,
    /// The profiler's words were not ours to choose, so its trace has to tell.
    #[default]
    IfPresent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    FirstCalls,
    Process,
    Results,
    HostTimes,
    KernelTimes,
    Durations,
    Order,
    Launches,
    Overloads,
    Layers,
    CallCounts,
    Shapes,
    OperatorLines,
    UserLines,
    Waits,
}

impl Subject {
    #[rustfmt::skip]
    const ALL: [(Self, &str); 15] = [
        (Self::FirstCalls, "first calls, and all else outside the measured rounds"),
        (Self::Process, "which process and threads the trace is of"),
        (Self::Results, "the program's results"),
        (Self::HostTimes, "the times of ranges"),
        (Self::KernelTimes, "the times of kernels, against the GPU's timer"),
        (Self::Durations, "the durations of GPU work, against torch.profiler's"),
        (Self::Order, "the streams and order of GPU work, and the directions of copies"),
        (Self::Launches, "grids, blocks, registers, shared memory and the sizes of copies"),
        (Self::Overloads, "the overloads of nested operators"),
        (Self::Layers, "layers"),
        (Self::CallCounts, "call counts"),
        (Self::Shapes, "shapes and dtypes (--shapes)"),
        (Self::OperatorLines, "the source lines of operators (--lines)"),
        (Self::UserLines, "the lines of record_function ranges, and the user's own lines"),
        (Self::Waits, "synchronising calls and pageable copies"),
    ];

    fn needs_a_gpu(self) -> bool {
        use Subject::*;
        matches!(self, KernelTimes | Durations | Order | Launches | Waits)
    }

    /// The others depend on the profiler's flags, on the device, or on the release of torch.
    fn is_needed_to_ship(self, device: Device, promises: Promises) -> bool {
        match self {
            Self::Results => true,
            Self::FirstCalls => promises.first_calls,
            Self::Process => promises.fields,
            Self::HostTimes => promises.times,
            Self::KernelTimes => promises.times && device == Device::Cuda,
            Self::Durations | Self::Order => promises.fields && device == Device::Cuda,
            _ => false,
        }
    }
}

/// The nanoseconds of a small training step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    /// Both profilers recorded shapes and lines.
    pub has_details: bool,
    pub plain_ns: u64,
    pub reference_ns: u64,
    pub profiled_ns: u64,
}

impl Pace {
    /// What the profiler adds, and what torch.profiler adds.
    pub fn added(self) -> [u64; 2] {
        [self.profiled_ns, self.reference_ns].map(|ns| ns.saturating_sub(self.plain_ns))
    }

    /// The first of those over the second.
    pub fn ratio(self) -> Option<f64> {
        let [profiler, reference] = self.added();
        (reference > 0).then(|| profiler as f64 / reference as f64)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Checks {
    pub compared: BTreeSet<Subject>,
    /// Why some times could not be judged, by what the runs without the profiler show.
    pub too_busy: BTreeMap<Subject, String>,
    /// What else was passed over, each with its cases if it is not about all.
    pub left_out: BTreeMap<String, BTreeSet<String>>,
    /// One from each attempt.
    pub paces: Vec<Pace>,
}

impl Checks {
    pub fn add(&mut self, other: &Self) {
        self.compared.extend(&other.compared);
        for (&subject, why) in &other.too_busy {
            self.too_busy.entry(subject).or_insert_with(|| why.clone());
        }
        for (what, cases) in &other.left_out {
            let own = self.left_out.entry(what.clone()).or_default();
            own.extend(cases.iter().cloned());
        }
        self.paces.extend(&other.paces);
    }

    /// That of the attempt with the median ratio, among those without details if there are any.
    pub fn pace(&self) -> Option<Pace> {
        let has_details = self.paces.iter().all(|pace| pace.has_details);
        let mut paces = self.paces.clone();
        paces.retain(|pace| pace.has_details == has_details);
        let ratio = |pace: &Pace| pace.ratio().unwrap_or(f64::INFINITY);
        paces.sort_by(|a, b| ratio(a).total_cmp(&ratio(b)));
        paces.get(paces.len().saturating_sub(1) / 2).copied()
    }

    pub fn note(&mut self, subject: Subject, is_compared: bool) {
        self.compared.extend(is_compared.then_some(subject));
    }

    pub fn leave_out(&mut self, what: &str, case: Option<&str>) {
        let cases = self.left_out.entry(what.to_owned()).or_default();
        cases.extend(case.map(str::to_owned));
    }

    fn lacking(&self, device: Device) -> impl Iterator<Item = (Subject, String)> {
        let of_device = Subject::ALL.into_iter();
        let of_device = of_device.filter(move |it| device != Device::Cpu || !it.0.needs_a_gpu());
        of_device.filter_map(|(subject, text)| match self.too_busy.get(&subject) {
            Some(why) => Some((
                subject,
                format!("{text}, as the machine was too busy ({why})"),
            )),
            None => (!self.compared.contains(&subject)).then(|| (subject, text.to_owned())),
        })
    }

    pub fn unchecked(&self, device: Device) -> impl Iterator<Item = String> {
        let left_out = self.left_out.iter().map(|(what, cases)| {
            let named: Vec<_> = cases.iter().take(NAMED).map(String::as_str).collect();
            match (named.join(", "), cases.len() - named.len()) {
                (names, _) if names.is_empty() => what.clone(),
                (names, 0) => format!("{what}, in {names}"),
                (names, more) => format!("{what}, in {names} and {more} more"),
            }
        });
        self.lacking(device).map(|it| it.1).chain(left_out)
    }

    /// The first of those without which no release can ship.
    pub fn missing_to_ship(&self, device: Device, promises: Promises) -> Option<String> {
        let mut lacking = self.lacking(device);
        Some(
            lacking
                .find(|it| it.0.is_needed_to_ship(device, promises))?
                .1,
        )
    }

    #[cfg(test)]
    pub fn of_everything() -> Self {
        Self {
            compared: Subject::ALL.map(|it| it.0).into(),
            ..Self::default()
        }
    }
}

/// Durations in nanoseconds, each as torch.profiler has it and as the profiler has it.
#[derive(Debug, Clone, Default)]
pub struct Durations {
    pub kernels: Vec<(u64, u64)>,
    /// Copies and fills within one GPU.
    pub copies: Vec<(u64, u64)>,
    /// Copies to or from the host, or between GPUs.
    pub transfers: Vec<(u64, u64)>,
    /// Operators that call no other.
    pub leaves: Vec<(u64, u64)>,
    /// Here both are torch.profiler's, of a kernel that a case launched twice alike.
    pub repeats: Vec<(u64, u64)>,
    /// How long each kernel started after its launch, by torch.profiler.
    pub delays: Vec<u64>,
}

impl Durations {
    pub fn add(&mut self, other: &Self) {
        self.kernels.extend(&other.kernels);
        self.copies.extend(&other.copies);
        self.transfers.extend(&other.transfers);
        self.leaves.extend(&other.leaves);
        self.repeats.extend(&other.repeats);
        self.delays.extend(&other.delays);
    }
}
