//! Divides a process's rows into slices, of which the oldest can make way for new ones. It does no I/O.

use std::collections::VecDeque;

use crate::protocol::step_time::StepTime;

/// `Place` tells the store where a slice ends.
pub struct Slices<Place> {
    /// Oldest first, each with the time of its last record.
    ends: VecDeque<(u64, Place)>,
    /// The bytes of the rows since then.
    pub bytes: u64,
    /// When the latest step that was recorded whole began.
    last_step: Option<u64>,
}

impl<Place> Default for Slices<Place> {
    fn default() -> Self {
        Self {
            ends: VecDeque::new(),
            bytes: 0,
            last_step: None,
        }
    }
}

impl<Place> Slices<Place> {
    pub fn see(&mut self, step: StepTime) {
        if step.recorded.is_so() {
            self.last_step = Some(step.start);
        }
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
