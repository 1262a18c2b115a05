//! What a block is for. `docs/memory.md` gives the rules.

use super::history::{Block, History};
use super::sites::Sites;
use crate::analyze::steps::Phase;
use crate::protocol::named::named;
use crate::protocol::records::Fact;
use crate::trace::{MemoryEvent, Time};

named! {
    /// The names are JSON's.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
    pub enum Kind {
        Parameters = "parameters",
        Buffers = "buffers",
        OptimizerState = "optimizer_state",
        Gradients = "gradients",
        Earlier = "older_than_the_recording",
        Other = "long_lived",
        Saved = "saved_activations",
        Temporaries = "temporaries",
    }
}

/// Bytes by [`Kind`].
pub type ByKind = [u64; Kind::ALL.len()];

impl Kind {
    pub fn words(self) -> String {
        self.name().replace("g_l", "g-l").replace('_', " ")
    }
}

/// When the program did what. Each list is in order, and its times are apart.
pub struct Course {
    pub backwards: Vec<Time>,
    pub optimizer_steps: Vec<Time>,
    pub steps: Vec<Time>,
    /// When the Python tier named all gradients and all state.
    pub censuses: Vec<u64>,
    /// When requests failed, and when the process was killed.
    pub cuts: Vec<u64>,
}

/// The index of the one that has this time.
fn around(all: &[Time], time: u64) -> Option<usize> {
    let index = all.partition_point(|it| it.end < time);
    (all.get(index)?.start <= time).then_some(index)
}

impl Course {
    pub fn kind(&self, block: &Block, history: &History, sites: &Sites) -> Kind {
        let origin = match (block.purpose, block.origin) {
            (Some((Fact::Parameter, _)), _) => return Kind::Parameters,
            (Some((Fact::Buffer, _)), _) => return Kind::Buffers,
            (Some((Fact::Gradient, _)), _) => return Kind::Gradients,
            (Some(_), _) => return Kind::OptimizerState,
            (None, None) => return Kind::Earlier,
            (None, Some(origin)) => origin,
        };
        let (life @ (born, freed), phase) = (history.life(block), sites.phase(origin));
        let free = block.freed.map(|index| history.events[index]);
        let freeing_pass = free
            .filter(|it| it.range.is_none() || sites.phase(it) == Phase::Backward)
            .filter(|it| !sites.is_recomputing(it))
            .and_then(|_| around(&self.backwards, freed));
        let left_by = match phase {
            Phase::Backward => self.left_by(&self.backwards, life, Kind::Gradients),
            Phase::Optimizer => self.left_by(&self.optimizer_steps, life, Kind::OptimizerState),
            _ => None,
        };
        let is_saved =
            |pass: usize| born < self.backwards[pass].start || sites.is_recomputing(origin);
        match left_by {
            Some(kind) => kind,
            None if freeing_pass.is_some_and(is_saved) => Kind::Saved,
            None if self.is_lasting(life, phase) => Kind::Other,
            None if phase == Phase::Forward && self.is_stranded(life, origin, sites) => Kind::Saved,
            None => Kind::Temporaries,
        }
    }

    /// For a block that outlives the call that made it. A library's workspace does so too, but it
    /// also outlives the next call, and a census does not name it.
    fn left_by(&self, calls: &[Time], (born, freed): (u64, u64), kind: Kind) -> Option<Kind> {
        let own = around(calls, born).filter(|&own| freed > calls[own].end)?;
        let census = self.censuses.partition_point(|&time| time < born);
        let is_passed_over = self.censuses.get(census).is_some_and(|&time| time < freed);
        let stays = calls.get(own + 1).is_none_or(|next| freed > next.end);
        Some(if is_passed_over && stays {
            Kind::Other
        } else {
            kind
        })
    }

    /// Whether a finished layer left it to a forward pass that a failure then cut short.
    fn is_stranded(&self, (born, freed): (u64, u64), origin: &MemoryEvent, sites: &Sites) -> bool {
        if self.cuts.is_empty() {
            return false;
        }
        let finished = sites.end_of_layer(origin);
        let next = self.cuts.partition_point(|&cut| cut <= finished);
        self.cuts.get(next).is_some_and(|&cut| {
            let began = [&self.backwards, &self.steps].map(|all| {
                let over = all.partition_point(|it| it.end < cut);
                all[..over].last().map_or(0, |it| it.end)
            });
            born >= began[0].max(began[1]) && freed >= cut
        })
    }

    fn is_lasting(&self, (born, freed): (u64, u64), phase: Phase) -> bool {
        if self.steps.is_empty() {
            return matches!(phase, Phase::Input | Phase::Other);
        }
        let next = self.steps.partition_point(|it| it.start < born);
        self.steps.get(next).is_some_and(|it| it.end <= freed)
    }
}
