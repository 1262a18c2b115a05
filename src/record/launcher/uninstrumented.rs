//! Finds the Pythons below the command that load torch without our Python tier.
//!
//! They cannot tell us themselves, so we look in `/proc`. An instrumented Python maps the agent
//! before it maps torch, and importing torch takes far longer than our period.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{env, process};

use super::environment::AGENT_FILE;
use crate::record::processes::{self, has_mapped};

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

pub struct Uninstrumented {
    known: BTreeMap<u32, Process>,
    next_look: Instant,
    looks: u64,
    torch_is_wanted: bool,
}

impl Uninstrumented {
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
        let mut found = Vec::new();
        for (&pid, process) in &mut self.known {
            let Process::Undecided { since } = *process else {
                continue;
            };
            if since.elapsed() > YOUTH && !self.looks.is_multiple_of(RARELY) {
                continue;
            }
            // The second reading is from after torch was seen, and so after the agent was mapped. It
            // must show torch too: between the two, a forked child can become another program. A
            // process that is ending has no stack.
            let mapped = || has_mapped(pid, ["libtorch_python.so", "[stack]", AGENT_FILE]);
            if let [true, true, _] = mapped()
                && let [true, true, has_agent] = mapped()
            {
                *process = Process::Decided;
                if !has_agent {
                    found.extend(problem(pid).map(|text| (pid, text)));
                }
            }
        }
        self.next_look = began + PERIOD.max(THRIFT * began.elapsed());
        found
    }

    fn find_descendants(&mut self) {
        let alive: BTreeSet<u32> = processes::all().collect();
        // Without a listing, we would forget even ourselves.
        if !alive.is_empty() {
            alive.iter().for_each(|&pid| _ = self.place(pid));
            self.known.retain(|pid, _| alive.contains(pid));
        }
    }

    /// Returns whether it is below us. Pids wrap around, so its parent may not have been placed yet.
    fn place(&mut self, pid: u32) -> bool {
        if !self.known.contains_key(&pid)
            && let Ok(stat) = processes::stat(pid)
        {
            self.known.insert(pid, Process::Unrelated);
            if self.place(stat.ppid.cast_unsigned()) {
                let since = Instant::now();
                self.known.insert(pid, Process::Undecided { since });
            }
        }
        !matches!(self.known.get(&pid), None | Some(Process::Unrelated))
    }
}

/// Its command line, unless it has ended or is one of torch's helpers.
pub fn users_command(pid: u32) -> Option<String> {
    processes::command(pid).filter(|words| !TORCH_HELPERS.iter().any(|sign| words.contains(sign)))
}

fn problem(pid: u32) -> Option<String> {
    Some(format!(
        "the operators of process {pid} ({}) are not recorded: {CAUSES}",
        users_command(pid)?.trim_end()
    ))
}
