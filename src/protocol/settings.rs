//! What the launcher asks of the agent, through the environment. Both sides compile this file.

use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fmt};

use super::named::named;

/// The optional kinds of record, separated by commas; see [`Detail`].
pub const DETAILS_VARIABLE: &str = "OPTRACE_DETAILS";
/// A [`Window`]. Without one, everything is recorded.
pub const WINDOW_VARIABLE: &str = "OPTRACE_WINDOW";
/// Globs, one to a line. Counters are collected only inside a range whose name matches one.
pub const SELECTION_VARIABLE: &str = "OPTRACE_SELECTION";
/// With a selection, this NVTX range is open around the live range of each selected one.
pub const SELECTED_RANGE: &str = "optrace.selected";
/// ncu gives no times, so with a selection this NVTX start/stop range is open from then on.
pub const CLOSED_RANGE: &str = "optrace.closed";
/// With [`Detail::Turns`], a thread has this NVTX range open while ncu is to pass over its kernels.
/// Its domain has a stack of its own, so it does not cross the program's ranges.
pub const TURNS_DOMAIN: &str = "optrace";
pub const PASSED_RANGE: &str = "passed_over";
/// A symbolic link in the run's spool, whose target is the time until which an attached job
/// records. A link is replaced in one step, and read without a file descriptor.
pub const ATTACHED_UNTIL: &str = "attached-until";
/// How long a process that leaves a run waits for its work on the GPU, in seconds.
pub const LEAVING_PATIENCE: u64 = 60;
/// A named pipe in the run's spool. A process that cannot make its own writes `PID CAUSE` there.
pub const UNRECORDED: &str = "unrecorded";
/// A file in the run's spool, which describes the run and is locked for as long as the launcher lives.
pub const RUN_FILE: &str = "run";

/// A file of words in the run's spool, which the launcher and all its processes map. They pay from
/// it for what they write, and the launcher renews it from the size of the run's files.
pub mod allowance {
    use std::fs;
    use std::path::Path;

    pub const FILE: &str = "allowance";
    /// The run's size limit in bytes.
    pub const LIMIT: usize = 0;
    /// The bytes that the processes may still spend. It is signed.
    pub const LEFT: usize = 1;
    /// The bytes that one byte of records takes in a database.
    pub const GROWTH: usize = 2;
    /// The bytes of records that have been paid for.
    pub const WRITTEN: usize = 3;
    /// When the run reached its limit; 0 until then.
    pub const STOPPED: usize = 4;
    /// What a process must then do for the outside tool: nothing, or one of the next two.
    pub const TOOL: usize = 5;
    pub const PAUSE_ROCPROFV3: u64 = 1;
    pub const MARK_FOR_NCU: u64 = 2;
    /// With `--every`, no step is recorded while less than this is [`LEFT`].
    pub const RESERVE: usize = 6;
    pub const WORDS: usize = 8;

    /// One word of the run with this spool, unless it is 0.
    pub fn read(spool: &Path, word: usize) -> Option<u64> {
        let bytes = fs::read(spool.join(FILE)).ok()?;
        Some(u64::from_ne_bytes(*bytes.as_chunks().0.get(word)?)).filter(|&value| value != 0)
    }

    pub fn reached(limit: &str) -> String {
        format!(
            "recording stopped early, as the run's files reached {limit}; --max-size sets another"
        )
    }
}

named! {
    #[derive(Debug, Clone, Copy, PartialEq, Eq)]
    pub enum Detail {
        Shapes = "shapes",
        Lines = "lines",
        ApiCalls = "api-calls",
        Allocations = "allocations",
        Memory = "memory",
        /// Each range also opens a live one, of ROCTX or NVTX.
        Roctx = "roctx",
        Nvtx = "nvtx",
        /// Another tool records the GPU's work, so CUPTI is left alone.
        OutsideTracer = "outside-tracer",
        /// Of the calls that are alike, ncu is to measure only some.
        Turns = "turns",
        /// A graph's capture has its ranges recorded, even outside the window.
        Graphs = "graphs",
    }
}

/// A bit for each detail, in a process that was started without our variables.
static CHOSEN_LATE: AtomicU32 = AtomicU32::new(0);

impl Detail {
    pub fn is_wanted(self) -> bool {
        CHOSEN_LATE.load(Ordering::Relaxed) & 1 << self as u32 != 0
            || env::var(DETAILS_VARIABLE).is_ok_and(|all| self.is_among(&all))
    }

    /// Takes what [`DETAILS_VARIABLE`] would hold.
    pub fn choose_late(all: &str) {
        let chosen = Self::ALL.into_iter().filter(|it| it.is_among(all));
        CHOSEN_LATE.store(chosen.map(|it| 1 << it as u32).sum(), Ordering::Relaxed);
    }

    fn is_among(self, all: &str) -> bool {
        all.split(',').any(|name| name == self.name())
    }
}

/// When to record. `from` is inside the window, and `to` is not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Window {
    /// By the number of optimizer steps that the process has finished.
    Steps { from: u64, to: u64 },
    /// By the agent's clock.
    Time { from: u64, to: u64 },
    /// While `optrace attach` asks for it.
    Standby,
    /// One step in so many, and those after a slow one.
    Every(u64),
}

impl Window {
    pub fn parse(text: &str) -> Option<Self> {
        match text.split(' ').collect::<Vec<_>>()[..] {
            ["standby"] => Some(Self::Standby),
            ["every", steps] => steps.parse().ok().map(Self::Every),
            [unit, from, to] => {
                let (from, to) = (from.parse().ok()?, to.parse().ok()?);
                match unit {
                    "steps" => Some(Self::Steps { from, to }),
                    "time" => Some(Self::Time { from, to }),
                    _ => None,
                }
            }
            _ => None,
        }
    }

    /// Whether it can open again after it has closed.
    pub fn recurs(self) -> bool {
        matches!(self, Self::Standby | Self::Every(_))
    }

    /// A run that has reached its size limit is in standby for good.
    pub fn wanted() -> Option<Self> {
        let spool = env::var_os(super::records::SPOOL_VARIABLE)?;
        if allowance::read(spool.as_ref(), allowance::STOPPED).is_some() {
            return Some(Self::Standby);
        }
        Self::parse(&env::var(WINDOW_VARIABLE).ok()?)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Steps { from, to } => write!(f, "steps {from} {to}"),
            Self::Time { from, to } => write!(f, "time {from} {to}"),
            Self::Standby => f.write_str("standby"),
            Self::Every(steps) => write!(f, "every {steps}"),
        }
    }
}

/// The launchers that can run inside the others come first.
pub const RANK_VARIABLES: [&str; 5] = [
    "RANK",
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "SLURM_PROCID",
];

/// This process's rank in its job.
pub fn rank() -> Option<u64> {
    RANK_VARIABLES
        .into_iter()
        .find_map(|name| env::var(name).ok()?.parse().ok())
}
