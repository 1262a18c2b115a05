//! Divides a process's rows into slices, of which the oldest can make way for new ones. It does no I/O.

use std::collections::VecDeque;

use crate::protocol::step_time::StepTime;

/// While rows are dropped, autograd's nodes are remembered for so many recorded steps.
const STEPS_OF_NODES: usize = 4;

/// `Place` tells the store where a slice ends.
pub struct Slices<Place> {
    /// Oldest first, each with the time of its last record.
    ends: VecDeque<(u64, Place)>,
    /// The bytes of the rows since then.
    pub bytes: u64,
    pub has_steps: bool,
    /// When the latest step that was recorded whole began.
    pub last_step: Option<u64>,
    /// How many blocks of nodes there had been as each of the latest such steps ended. Oldest first.
    node_blocks: [usize; STEPS_OF_NODES + 1],
}

impl<Place> Default for Slices<Place> {
    fn default() -> Self {
        Self {
            ends: VecDeque::new(),
            bytes: 0,
            has_steps: false,
            last_step: None,
            node_blocks: Default::default(),
        }
    }
}

impl<Place> Slices<Place> {
    pub fn see(&mut self, step: StepTime, node_blocks: usize) {
        self.has_steps = true;
        if step.recorded.is_so() {
            self.last_step = Some(step.start);
            self.node_blocks.rotate_left(1);
            self.node_blocks[STEPS_OF_NODES] = node_blocks;
        }
    }

    /// Those that are older than the latest steps.
    pub fn old_node_blocks(&self) -> usize {
        self.node_blocks[0]
    }

    /// Whether all its slices end before that time.
    pub fn end_before(&self, time: Option<u64>) -> bool {
        self.ends.back().map(|end| end.0) < time
    }

    /// When the oldest slice ends.
    pub fn oldest(&self) -> Option<u64> {
        self.ends.front().map(|end| end.0)
    }

    pub fn end(&mut self, time: u64, place: Place) {
        self.ends.push_back((time, place));
        self.bytes = 0;
    }

    /// The latest whole step stays, unless the need is urgent.
    pub fn take_oldest(&mut self, is_urgent: bool) -> Option<(u64, Place)> {
        let kept = self.last_step.filter(|_| !is_urgent).unwrap_or(u64::MAX);
        self.ends.front().filter(|oldest| oldest.0 < kept)?;
        self.ends.pop_front()
    }
}
