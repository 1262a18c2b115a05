//! Edits another profiler's records as its reader gave them, so that one set of faults serves every format.

use std::cell::{RefCell, RefMut};
use std::iter;

use anyhow::Result;

use super::edits::Edit;
use crate::evidence::{Activity, Evidence, Process, Range, parents_by_time};
use crate::model::Format;

/// The row of a record that has been taken out.
const LOST: u64 = u64::MAX;

/// Gives each record a row that tells its process and its index, and each range its parent.
pub fn number(evidence: &mut Evidence) {
    let has_parents = evidence.method.tool.spec().format == Format::Rocpd;
    for (process, number) in iter::zip(&mut evidence.recording.processes, 0_u64..) {
        let parents = parents_by_time(&process.ranges, &[]);
        for ((range, parent), row) in iter::zip(&mut process.ranges, parents).zip(number << 32..) {
            range.row = row;
            range.parent = if has_parents { range.parent } else { parent };
        }
        for (activity, row) in iter::zip(&mut process.activities, number << 32..) {
            activity.row = row;
        }
    }
}

pub struct Draft(RefCell<Evidence>);

impl Draft {
    pub fn of(numbered: &Evidence) -> Self {
        Self(RefCell::new(numbered.clone()))
    }

    fn place(&self, row: u64) -> (RefMut<'_, Process>, usize) {
        let process = RefMut::map(self.0.borrow_mut(), |evidence| {
            &mut evidence.recording.processes[(row >> 32) as usize]
        });
        (process, row as u32 as usize)
    }

    pub fn finish(self) -> Evidence {
        let mut evidence = self.0.into_inner();
        for process in &mut evidence.recording.processes {
            let lost = process.ranges.iter().enumerate();
            let lost: Vec<_> = lost.filter(|it| it.1.row == LOST).map(|it| it.0).collect();
            let moved = |index: usize| index - lost.partition_point(|&it| it < index);
            process.ranges.retain(|range| range.row != LOST);
            process.activities.retain(|activity| activity.row != LOST);
            for activity in &mut process.activities {
                activity.owner = activity.owner.map(moved);
                activity.replayed_in = activity.replayed_in.map(moved);
            }
        }
        evidence
    }
}

impl Edit for Draft {
    fn save(&self, range: &Range) -> Result<()> {
        // A flat marker is nothing but its own frame.
        if range.marker.frames.is_empty() {
            return self.lose(range);
        }
        let (mut process, index) = self.place(range.row);
        process.ranges[index] = range.clone();
        Ok(())
    }

    fn lose(&self, range: &Range) -> Result<()> {
        let (mut process, index) = self.place(range.row);
        process.ranges[index].row = LOST;
        let outer = process.ranges.iter().position(|it| it.id == range.parent);
        for inner in process.ranges.iter_mut().filter(|it| it.parent == range.id) {
            inner.parent = range.parent;
        }
        let owned = process.activities.iter_mut();
        for activity in owned.filter(|it| it.owner == Some(index)) {
            activity.owner = outer;
        }
        Ok(())
    }

    fn repeat(&self, range: &Range, start: u64) -> Result<()> {
        let (mut process, index) = self.place(range.row);
        let twin = Range {
            id: range.id ^ (1 << 40),
            start,
            ..process.ranges[index].clone()
        };
        process.ranges.push(twin);
        Ok(())
    }

    fn lose_work(&self, work: &Activity) -> Result<()> {
        let (mut process, index) = self.place(work.row);
        process.activities[index].row = LOST;
        Ok(())
    }

    fn repeat_kernel(&self, kernel: &Activity) -> Result<()> {
        self.place(kernel.row).0.activities.push(kernel.clone());
        Ok(())
    }

    fn give(&self, kernel: &Activity, owner: &Range) -> Result<()> {
        let owner = self.place(owner.row).1;
        let (mut process, index) = self.place(kernel.row);
        process.activities[index].owner = Some(owner);
        Ok(())
    }

    fn relocate(&self, old: &str, new: &str) -> Result<()> {
        let mut evidence = self.0.borrow_mut();
        let processes = evidence.recording.processes.iter_mut();
        let ranges = processes.flat_map(|process| &mut process.ranges);
        let frames = ranges.flat_map(|range| &mut range.marker.frames);
        for frame in frames.filter(|frame| frame.location == old) {
            frame.location = new.to_owned();
        }
        Ok(())
    }
}
