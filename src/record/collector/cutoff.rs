//! Ends one process's trace as a closing window would: a range that had begun keeps its end, and a
//! launch that was made keeps its work. The process itself stops a little later.

use foldhash::HashSet;

use crate::formats::rocpd::writer::Row;
use crate::protocol::records::{Event, Record};

#[derive(Default)]
pub struct Cutoff {
    pub time: Option<u64>,
    later_launches: HashSet<u32>,
    /// For a process whose database has no room.
    pub keeps_nothing: bool,
}

impl Cutoff {
    /// `time` must not be before a record that has been seen. An earlier cut stands.
    pub fn cut(&mut self, time: u64) {
        self.time = Some(self.time.map_or(time, |known| known.min(time)));
    }

    /// A later launch needs no answer, as its work is not kept.
    pub fn see(&mut self, entry: &mut Event) {
        if self.is_late(entry.time)
            && let Record::Launch {
                correlation, due, ..
            } = &mut entry.record
        {
            self.later_launches.insert(*correlation);
            *due = false;
        }
    }

    pub fn keeps(&self, row: &Row) -> bool {
        let is_late = match row {
            Row::Range(range) => self.is_late(range.start),
            Row::ApiCall(call) => self.is_late(call.start),
            Row::Allocation(memory, _) => self.is_late(memory.time),
            Row::Memory(block) => self.is_late(block.time),
            // Launches are switched off a moment before the reports of their work.
            Row::Dispatch(work) if work.owner.is_none() => self.is_late(work.run.start),
            Row::Dispatch(work) => self.later_launches.contains(&work.run.correlation),
            _ => return true,
        };
        !is_late && !self.keeps_nothing
    }

    fn is_late(&self, time: u64) -> bool {
        self.time.is_some_and(|cut| time > cut)
    }
}
