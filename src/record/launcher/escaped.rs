//! Finds the Pythons below the command that load torch without our Python tier.
//!
//! They cannot tell us themselves, so we look in `/proc`. An instrumented Python maps the agent
//! before it maps torch, and importing torch takes far longer than our period.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{env, fs, mem, process};

use memchr::memmem;

use super::environment::AGENT_FILE;
use super::processes::{self, Status};

const PERIOD: Duration = Duration::from_millis(150);
/// A process that has lived this long without torch gets only one look in [`RARELY`].
const YOUTH: Duration = Duration::from_secs(60);
const RARELY: u64 = 16;
/// Looking takes at most one part in this many of the time, however many processes there are.
const THRIFT: u32 = 4;
/// These run no operators. Inductor starts the first two with a `PYTHONPATH` of its own, to compile
/// or try out a library. The third frees shared memory, and outlives its parent to do so.
const TORCH_HELPERS: [&str; 3] = [
    "/_inductor/compile_worker",
    "cdll.LoadLibrary(",
    "/torch_shm_manager",
];

pub const CAUSES: &str = "Python was started with -I, -E or -S, or with PYTHONPATH replaced instead of extended, or with another sitecustomize at its front";

#[derive(Clone, Copy)]
enum Process {
    Unrelated,
    Undecided { since: Instant },
    Decided,
}

pub struct Strays {
    known: BTreeMap<u32, Process>,
    next_look: Instant,
    looks: u64,
    torch_is_wanted: bool,
}

impl Strays {
    pub fn new() -> Self {
        Self {
            known: BTreeMap::from([(process::id(), Process::Decided)]),
            next_look: Instant::now() + PERIOD,
            looks: 0,
            torch_is_wanted: env::var("OPTRACE_BACKENDS").map_or(true, |names| {
                names.split(',').any(|name| name.trim() == "torch")
            }),
        }
    }

    /// The pid and the problem of each one that is new.
    pub fn look(&mut self) -> Vec<(u32, String)> {
        if !self.torch_is_wanted || Instant::now() < self.next_look {
            return Vec::new();
        }
        let began = Instant::now();
        self.looks += 1;
        self.find_descendants();
        let mut strays = Vec::new();
        for (&pid, process) in &mut self.known {
            let Process::Undecided { since } = *process else {
                continue;
            };
            if since.elapsed() > YOUTH && !self.looks.is_multiple_of(RARELY) {
                continue;
            }
            // The second reading is from after torch was seen, and so after the agent was mapped. It
            // must show torch too: between the two, a forked child can become another program.
            if loaded(pid).torch
                && let Loaded { torch: true, agent } = loaded(pid)
            {
                *process = Process::Decided;
                if !agent {
                    strays.extend(problem(pid).map(|text| (pid, text)));
                }
            }
        }
        self.next_look = began + PERIOD.max(THRIFT * began.elapsed());
        strays
    }

    fn find_descendants(&mut self) {
        let alive: BTreeSet<u32> = processes::all().collect();
        // Without a listing, we would forget even ourselves.
        if alive.is_empty() {
            return;
        }
        let mut new: Vec<_> = alive
            .iter()
            .filter(|pid| !self.known.contains_key(pid))
            .filter_map(|&pid| Some((pid, Status::of(pid)?.parent)))
            .collect();
        // Pids wrap around, so a child can be listed before its parent.
        let mut before = usize::MAX;
        while mem::replace(&mut before, new.len()) > new.len() {
            new.retain(|(pid, parent)| {
                let related = !matches!(self.known.get(parent), None | Some(Process::Unrelated));
                if related {
                    self.known.insert(
                        *pid,
                        Process::Undecided {
                            since: Instant::now(),
                        },
                    );
                }
                !related
            });
        }
        self.known
            .extend(new.into_iter().map(|(pid, _)| (pid, Process::Unrelated)));
        self.known.retain(|pid, _| alive.contains(pid));
    }
}

struct Loaded {
    torch: bool,
    agent: bool,
}

/// A process that has ended, or is ending, has no torch.
fn loaded(pid: u32) -> Loaded {
    let maps = fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let has = |name: &str| memmem::find(&maps, name.as_bytes()).is_some();
    Loaded {
        torch: has("libtorch_python.so") && has("[stack]"),
        agent: has(AGENT_FILE),
    }
}

pub fn is_torch_helper(command: &str) -> bool {
    TORCH_HELPERS.iter().any(|sign| command.contains(sign))
}

fn problem(pid: u32) -> Option<String> {
    let command = processes::command(pid)?;
    (!is_torch_helper(&command)).then(|| {
        format!(
            "the operators of process {pid} ({}) are not recorded: {CAUSES}",
            command.trim_end()
        )
    })
}
