//! Edits what a profiler recorded, and keeps it consistent, as a profiler with the fault would.

use std::collections::HashMap;

use super::Names;
use crate::evidence::{Activity, Evidence, Frame, Process, Range};
use crate::model::{CASE_PREFIX, ExpectedMarker};

/// The places in a recording where a fault can be planted.
pub struct Sites<'a> {
    pub processes: &'a mut [Process],
    /// Those that passed.
    pub cases: Vec<Site>,
}

/// One case, in the profiler's files.
pub struct Site {
    pub name: String,
    pub process: usize,
    /// Indexes of its ranges on all threads, in order of start. The first is its own.
    pub ranges: Vec<usize>,
    pub marker: Option<ExpectedMarker>,
}

impl<'a> Sites<'a> {
    pub fn new(evidence: &'a mut Evidence, passed: &Names) -> Self {
        let processes = &mut evidence.recording.processes;
        let mut cases = Vec::new();
        for (process, Process { ranges, .. }) in processes.iter().enumerate() {
            let mut order: Vec<_> = (0..ranges.len()).collect();
            order.sort_by_key(|&index| ranges[index].start);
            for (position, &own) in order.iter().enumerate() {
                let name = ranges[own].name();
                if let Some(case) = name
                    .strip_prefix(CASE_PREFIX)
                    .and_then(|case| passed.get(case))
                {
                    let inside = order[position..]
                        .iter()
                        .take_while(|&&index| ranges[index].start < ranges[own].end);
                    cases.push(Site {
                        name: case.clone(),
                        process,
                        ranges: inside.copied().collect(),
                        marker: evidence.reference[case].marker.clone(),
                    });
                }
            }
        }
        Self { processes, cases }
    }

    /// Tries `plant` in every other case, so that each victim has clean neighbours. It returns
    /// `None`, having changed nothing, where there is no place for the fault.
    pub fn in_some_cases(&mut self, plant: impl Fn(&mut Process, &Site) -> Option<()>) -> Names {
        let mut victims = Names::new();
        let mut spare_next = false;
        for site in &self.cases {
            spare_next = !spare_next && plant(&mut self.processes[site.process], site).is_some();
            victims.extend(spare_next.then(|| site.name.clone()));
        }
        victims
    }
}

impl Site {
    /// Its last ATen operator that holds no range and owns no GPU work, and the range around that.
    pub fn idle_leaf(&self, process: &Process) -> Option<(usize, usize)> {
        let by_id: HashMap<_, _> = self
            .ranges
            .iter()
            .map(|&index| (process.ranges[index].id, index))
            .collect();
        self.ranges.iter().rev().find_map(|&leaf| {
            let range = &process.ranges[leaf];
            let is_idle_leaf = range.name().starts_with("aten::")
                && self
                    .ranges
                    .iter()
                    .all(|&other| process.ranges[other].parent != range.id)
                && process.activities.iter().all(|it| it.owner != Some(leaf));
            Some((leaf, *by_id.get(&range.parent).filter(|_| is_idle_leaf)?))
        })
    }

    /// Its kernels, as indexes into the process's activities.
    pub fn kernels(&self, process: &Process) -> Vec<usize> {
        let is_ours = |&index: &usize| {
            let Activity { work, owner, .. } = &process.activities[index];
            work.kernel().is_some() && owner.is_some_and(|owner| self.ranges.contains(&owner))
        };
        (0..process.activities.len()).filter(is_ours).collect()
    }

    /// The range of the marker that a structural case must get.
    pub fn own_marker(&self, process: &Process) -> Option<usize> {
        let expected = self.marker.as_ref()?;
        let mut ranges = self.ranges.iter().copied();
        ranges.find(|&index| is_marker(process.ranges[index].marker.own(), expected))
    }

    pub fn edit_frames(&self, process: &mut Process, change: impl Fn(&mut Vec<Frame>)) {
        for &index in &self.ranges {
            change(&mut process.ranges[index].marker.frames);
        }
    }
}

pub fn is_marker(frame: &Frame, expected: &ExpectedMarker) -> bool {
    frame.name == expected.name && frame.location == expected.location
}

/// Takes a range out of every case. It keeps its index, which GPU work refers to.
pub fn lose(process: &mut Process, index: usize) {
    let Range { id, parent, .. } = process.ranges[index];
    for child in process.ranges.iter_mut().filter(|range| range.parent == id) {
        child.parent = parent;
    }
    let before_all = process
        .ranges
        .iter()
        .map(|range| range.start)
        .min()
        .unwrap_or(0)
        .saturating_sub(1);
    (process.ranges[index].start, process.ranges[index].end) = (before_all, before_all);
}
