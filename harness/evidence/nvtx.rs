//! Rebuilds ranges from the NVTX stacks that ncu prints beside each kernel.
//!
//! ncu has no clock and lists no range without a kernel. So time is the order of the launches, and
//! a range lasts from its first kernel to its last.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use anyhow::Result;
use optrace::foreign::ncu;

use super::{Activity, Marker, Process, Range, Recording};
use crate::model::{CASE_PREFIX, Work};
use crate::run::folder;

/// Each of emit_nvtx's ranges ends in this and a number.
const OP_ID: &str = ", op_id = ";

struct Launch {
    kernel: String,
    thread: u64,
    /// The push/pop ranges of its thread, outermost first.
    stack: Vec<String>,
    /// The start/stop ranges of its process. The workload opens one around each case.
    started: Vec<String>,
}

/// `aten::mm` for `aten::mm, seq = 3, op_id = 7`.
fn name(text: &str) -> &str {
    [OP_ID, ", seq = "]
        .into_iter()
        .fold(text, |text, field| match text.rsplit_once(field) {
            Some((name, number)) if number.parse::<u64>().is_ok() => name,
            _ => text,
        })
}

#[derive(Default)]
struct Builder {
    process: Process,
    /// The case's name and range.
    case: Option<(String, usize)>,
    /// Each thread's ranges at its last launch. Their `op_id` tells two calls of one operator apart.
    stacks: HashMap<u64, Vec<(String, usize)>>,
}

pub fn read(profile: &Path) -> Result<Recording> {
    let report = ncu::read(&profile.join(folder::NCU_LOG), &[])?;
    let texts = |ranges: Vec<ncu::Range>| ranges.into_iter().map(|range| range.text).collect();
    let mut by_pid: BTreeMap<u64, Vec<Launch>> = BTreeMap::new();
    for mut kernel in report.kernels {
        // Libraries push ranges too, and one of NCCL's is never popped.
        kernel.pushed.retain(|range| range.text.contains(OP_ID));
        by_pid.entry(kernel.pid).or_default().push(Launch {
            kernel: kernel.symbol,
            thread: kernel.thread.unwrap_or(0).into(),
            stack: texts(kernel.pushed),
            started: texts(kernel.started),
        });
    }
    Ok(Recording {
        processes: by_pid.into_values().map(process).collect(),
        losses: report.errors,
        ..Recording::default()
    })
}

fn process(launches: impl IntoIterator<Item = Launch>) -> Process {
    let mut builder = Builder::default();
    for (time, launch) in (0..).step_by(2).zip(launches) {
        builder.add(launch, time);
    }
    builder.process
}

impl Builder {
    fn open(&mut self, name: &str, thread: u64, start: u64) -> usize {
        let ranges = &mut self.process.ranges;
        let id = ranges.len() as u64 + 1;
        ranges.push(Range::new(id, thread, (start, start), Marker::parse(name)));
        ranges.len() - 1
    }

    fn add(&mut self, mut launch: Launch, time: u64) {
        let case = launch
            .started
            .iter()
            .find(|text| text.starts_with(CASE_PREFIX));
        if case != self.case.as_ref().map(|(case, _)| case) {
            self.stacks.clear();
            self.case = case.map(|case| (case.clone(), self.open(case, 0, time)));
        }
        // The same range is pushed on the case's own thread, which is known by that.
        let mut outermost = None;
        if let Some((case, range)) = &self.case {
            self.process.ranges[*range].end = time + 1;
            if let Some(place) = launch.stack.iter().position(|text| name(text) == case) {
                launch.stack.remove(place);
                self.process.ranges[*range].thread = launch.thread;
                outermost = Some(*range);
            }
        }
        let mut open = self.stacks.remove(&launch.thread).unwrap_or_default();
        let still_open = std::iter::zip(&open, &launch.stack).take_while(|((a, _), b)| a == *b);
        open.truncate(still_open.count());
        for text in launch.stack.drain(open.len()..) {
            let range = self.open(name(&text), launch.thread, time);
            open.push((text, range));
        }
        for &(_, range) in &open {
            self.process.ranges[range].end = time + 1;
        }
        let owner = open.last().map(|&(_, range)| range).or(outermost);
        self.process.activities.push(Activity {
            work: Work::Kernel(launch.kernel.clone()),
            symbol: launch.kernel,
            owner,
            start: time,
            end: time + 1,
            ..Activity::default()
        });
        self.stacks.insert(launch.thread, open);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_lasts_while_its_op_id_stays() {
        let launch = |thread, stack: &[&str]| Launch {
            kernel: "k".to_owned(),
            thread,
            stack: stack.iter().map(|&text| text.to_owned()).collect(),
            started: vec!["optrace.case x".to_owned()],
        };
        let case = "optrace.case x, op_id = 1";
        let Process {
            ranges, activities, ..
        } = process([
            launch(9, &["a, b, seq = 0, op_id = 2"]),
            launch(5, &[case, "mm, op_id = 3"]),
            launch(5, &[case, "mm, op_id = 3"]),
            launch(5, &[case, "mm, op_id = 4"]),
            launch(5, &[case]),
            launch(9, &[]),
        ]);
        let ranges: Vec<_> = ranges
            .iter()
            .map(|range| (range.name(), range.thread, range.start, range.end))
            .collect();
        assert_eq!(
            ranges,
            [
                ("optrace.case x", 5, 0, 11),
                ("a, b", 9, 0, 1),
                ("mm", 5, 2, 5),
                ("mm", 5, 6, 7)
            ]
        );
        let owners: Vec<_> = activities.iter().map(|it| it.owner).collect();
        assert_eq!(owners, [Some(1), Some(2), Some(2), Some(3), Some(0), None]);
    }
}
