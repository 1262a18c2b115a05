//! What optrace asks of CUPTI, and the state that its callbacks and its records share.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::activity::{self, Work};
use super::calls::Call;
use super::cupti::hub::{Client, Hub};
use super::cupti::{self, Refusal};
use super::driver;
use super::graphs::Graphs;
use super::scratch::Scratch;
use super::symbols::{Launched, Symbol};
use super::timers::Timers;
use super::waits::Wait;
use crate::protocol::nesting::hash::Map;
use crate::protocol::nesting::recent::Recent;
use crate::protocol::note::Topic;
use crate::protocol::records::Execution;
use crate::protocol::settings::Detail;
use crate::spool;
use crate::spool::run::{self, OncePerRun};
use crate::sys::sync::Dormant;

const WORK: [u32; 4] = [
    activity::CONCURRENT_KERNEL,
    activity::MEMCPY,
    activity::PEER_MEMCPY,
    activity::MEMSET,
];

/// Of the launches outside the window.
const MOST_OUTSIDE: usize = 1 << 20;

/// Each of these losses is told once in a run.
#[derive(Clone, Copy)]
pub enum Loss {
    Shutdown,
    Sampling,
    OwnLayout,
    WholeGraphs,
}

pub struct Tracer {
    pub hub: &'static Hub,
    /// Indexed by driver callback id.
    pub calls: Vec<Option<Call>>,
    /// Indexed by runtime callback id.
    pub waits: Vec<Option<Wait>>,
    pub api_calls: bool,
    pub allocations: bool,
    is_on: AtomicBool,
    pub has_been_on: AtomicBool,
    /// Launches are watched while CUPTI records work, for us or for the program.
    watches_launches: AtomicBool,
    pub last_launch: AtomicU32,
    /// The launches outside the window that CUPTI may report, by correlation id.
    pub outside: Dormant<Recent<u32, (), MOST_OUTSIDE>>,
    /// Woken by the first unload of a module.
    pub names: Dormant<Launched>,
    /// The kernels that launch work from the GPU.
    pub launchers: Dormant<Map<Symbol, OncePerRun>>,
    pub graphs: Graphs,
    pub timers: Timers,
    pub scratch: Scratch,
    /// Work in conditional bodies whose launch is not yet certain.
    pub undecided: Mutex<Vec<(Execution, Work)>>,
    losses: [OncePerRun; 4],
}

pub fn report(what: &str, result: Result<(), Refusal>) {
    if let Err(Refusal { cause, cure }) = result {
        spool::problem(&format!("{what} are not recorded: {cause}. Cure: {cure}."));
    }
}

impl Tracer {
    pub fn new(hub: &'static Hub) -> Self {
        let allocations = Detail::Allocations.is_wanted();
        let mut calls = Vec::new();
        for (id, name) in hub.cupti.functions(cupti::DRIVER_DOMAIN) {
            calls.resize(id as usize, None);
            let call = Call::named(name.to_bytes());
            calls.push(call.filter(|&call| allocations || call != Call::Memory));
        }
        let mut waits = Vec::new();
        for (id, name) in hub.cupti.functions(cupti::RUNTIME_DOMAIN) {
            waits.resize(id as usize, None);
            waits.push(Wait::named(&name.to_string_lossy()));
        }
        Self {
            hub,
            calls,
            waits,
            api_calls: Detail::ApiCalls.is_wanted(),
            allocations,
            is_on: AtomicBool::new(false),
            has_been_on: AtomicBool::new(false),
            watches_launches: AtomicBool::new(false),
            last_launch: AtomicU32::new(0),
            outside: Dormant::default(),
            names: Dormant::default(),
            launchers: Dormant::default(),
            graphs: Graphs::new(&hub.cupti),
            timers: Timers::default(),
            scratch: Scratch::default(),
            undecided: Mutex::default(),
            losses: Default::default(),
        }
    }

    pub fn switch_callback(&self, domain: u32, id: u32, on: bool) -> Result<(), Refusal> {
        let status = self.hub.switch_callback(Client::Optrace, domain, id, on);
        self.hub.cupti.check("cuptiEnableCallback", status)
    }

    /// A CUPTI that is newer than the driver refuses the functions that the driver lacks. Nothing
    /// can call those, so that is no loss.
    fn switch_driver_calls(&self, chosen: impl Fn(Call) -> bool, on: bool) -> Result<(), Refusal> {
        let calls = (0..).zip(&self.calls);
        for (id, _) in calls.filter(|(_, call)| call.is_some_and(&chosen)) {
            let name = || {
                self.hub
                    .cupti
                    .function(cupti::DRIVER_DOMAIN, id)
                    .unwrap_or(c"?")
            };
            match self.switch_callback(cupti::DRIVER_DOMAIN, id, on) {
                Err(refusal) if !driver::lacks(name()) => {
                    let cause = format!("{} for {}", refusal.cause, name().to_string_lossy());
                    return Err(Refusal { cause, ..refusal });
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// CUPTI also lists functions that its runtime no longer has, so only a refusal of all is a loss.
    fn switch_waits(&self, on: bool) -> Result<(), Refusal> {
        let waits = (0..).zip(&self.waits).filter(|(_, wait)| wait.is_some());
        let results = waits.map(|(id, _)| self.switch_callback(cupti::RUNTIME_DOMAIN, id, on));
        results.reduce(Result::or).unwrap_or(Ok(()))
    }

    /// Turns on what tells of modules and graphs, which outlast any window.
    pub fn watch_lasting(&self) -> Result<(), Refusal> {
        self.switch_driver_calls(Call::is_lasting, true)?;
        let watch = |id| self.switch_callback(cupti::RESOURCE_DOMAIN, id, true);
        // Before a late start, CUPTI may have seen an unload for the program's own profiler.
        if watch(cupti::MODULE_UNLOADING).is_err() || run::is_late() {
            drop(self.names.wake());
        }
        let resources = [
            cupti::NODE_CREATED,
            cupti::NODE_CLONED,
            cupti::NODE_DESTROYING,
            cupti::MODULE_LOADED,
        ];
        if let Err(Refusal { cause, .. }) = resources.into_iter().try_for_each(watch) {
            spool::note(
                Topic::Warning,
                &format!("a graph's kernels stay under its replay: {cause}"),
            );
        }
        // Before CUDA 12.4, only `check_health` notices.
        let _ = self.switch_callback(cupti::STATE_DOMAIN, cupti::FATAL_ERROR, true);
        self.follow_program();
        Ok(())
    }

    pub fn is_on(&self) -> bool {
        self.is_on.load(SeqCst)
    }

    pub fn watches_launches(&self) -> bool {
        self.watches_launches.load(SeqCst)
    }

    /// The window and the program can both change what is wanted, on two threads at once.
    fn settle_launches(&self) -> Result<(), Refusal> {
        let is_programs = |kind| self.hub.wants_kind(Client::Program, kind);
        let kinds = WORK
            .into_iter()
            .chain([activity::SERIAL_KERNEL, activity::MEMORY]);
        let wanted = || self.is_on() || kinds.clone().any(is_programs);
        let mut on = wanted();
        if self.watches_launches.swap(on, SeqCst) == on {
            return Ok(());
        }
        loop {
            // After a window, a graph's launch must still clear its timers and CUPTI's node flag.
            let stays = |call| call == Call::Replay && !on;
            self.switch_driver_calls(|call| !call.is_lasting() && !stays(call), on)?;
            if on == wanted() {
                return Ok(());
            }
            on = !on;
            self.watches_launches.store(on, SeqCst);
        }
    }

    /// A refusal of anything optional is reported, and costs nothing else.
    pub fn switch(&self, on: bool) -> Result<(), Refusal> {
        self.check_health();
        if self.is_on.swap(on, SeqCst) == on || self.has_lost(Loss::Shutdown) {
            return Ok(());
        }
        let switch_kind = |kind| {
            let call = if on {
                "cuptiActivityEnable"
            } else {
                "cuptiActivityDisable"
            };
            self.hub.cupti.check(call, self.hub.switch_kind(kind, on))
        };
        if on {
            self.settle_launches()?;
            self.has_been_on.store(true, Relaxed);
        }
        WORK.into_iter().try_for_each(switch_kind)?;
        if self.timers.are_being_cleared() {
            self.settle_fills();
        }
        if self.api_calls {
            let status = (self.hub).switch_domain(Client::Optrace, cupti::RUNTIME_DOMAIN, on);
            report(
                "API calls",
                self.hub.cupti.check("cuptiEnableDomain", status),
            );
        } else {
            report("synchronising calls", self.switch_waits(on));
        }
        if self.allocations {
            report("allocations", switch_kind(activity::MEMORY));
        }
        self.follow_program();
        Ok(())
    }

    /// The window and the launches of graphs can both change what is wanted, on several threads at once.
    pub fn settle_fills(&self) {
        let wanted = || self.is_on() || self.timers.are_being_cleared();
        let mut on = wanted();
        while self.hub.switch_kind(activity::MEMSET, on) == 0 && on != wanted() {
            on = !on;
        }
    }

    /// The program wins where CUPTI cannot serve us both.
    pub fn follow_program(&self) {
        // A refusal is reported when the window opens.
        if self.settle_launches().is_err() {
            self.watches_launches.store(false, SeqCst);
        }
        if self.is_on() && self.hub.has_retreated() {
            self.lose(Loss::OwnLayout, "");
        } else if self.is_on() && self.hub.is_kept_from_kernels() {
            self.lose(Loss::Sampling, "");
        }
    }

    /// Notices a CUPTI that was shut down behind our back.
    pub fn check_health(&self) {
        let watched = (0..)
            .zip(&self.calls)
            .find(|(_, call)| **call == Some(Call::EndCapture));
        if let Some((id, _)) = watched.filter(|_| self.is_on() && !self.has_lost(Loss::Shutdown))
            && self.hub.has_forgotten(cupti::DRIVER_DOMAIN, id)
        {
            self.lose(Loss::Shutdown, "a library in the process finalized it");
        }
    }

    /// Tells a new run of the one loss that cannot be noticed again.
    pub fn recall_shutdown(&self) {
        if self.has_lost(Loss::Shutdown) {
            self.lose(Loss::Shutdown, "that happened before this recording");
        }
    }

    pub fn has_lost(&self, loss: Loss) -> bool {
        self.losses[loss as usize].was_called()
    }

    pub fn lose(&self, loss: Loss, cause: &str) {
        let text = match loss {
            Loss::Shutdown => "later GPU work is not recorded, as CUPTI was shut down: ",
            Loss::Sampling => {
                "kernels are not recorded while the program samples them or reads their counters \
                 through CUPTI"
            }
            Loss::OwnLayout => {
                "later GPU work is not recorded, as the program has taken CUPTI's records through \
                 its `_v2` functions"
            }
            Loss::WholeGraphs => {
                "a graph's kernels are not recorded while the program has CUPTI trace whole graphs"
            }
        };
        self.losses[loss as usize].call(|| spool::problem(&format!("{text}{cause}")));
    }
}
