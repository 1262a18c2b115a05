//! Links, checks and sums a process that holds two runs with the same ids.

use super::*;
use crate::analyze::{Analysis, Filter};
use crate::trace::{Activity, Found, Id, Nesting, RegionKind, Time, Work, WorkKind};

/// Of each run.
const STEPS: u64 = 5003;
const RUN_NS: u64 = 10_000_000_000;

/// By the index of a kernel.
fn is_early(index: usize) -> bool {
    index % 1000 == 999
}

/// Two runs with the same ids, each on a thread of its own. A step is a range within a range, and
/// each range has one kernel, with the same index.
fn joined_runs() -> Trace {
    let mut reader = Reader::new(ProgressBar::hidden());
    let (tables, mut process, mut parents) = (&mut reader.tables, Process::default(), Vec::new());
    let kernel = Activity::new(WorkKind::Kernel, tables.texts.text("gemm"));
    let activity = tables.activities.add(kernel);
    for (run, step) in (1..=2).flat_map(|run| (0..STEPS).map(move |step| (run, step))) {
        let (outer, begin) = (2 * step + 1, run * RUN_NS + 100 * step);
        for (name, id, parent, start, ns) in [
            ("inner", outer + 1, outer, begin + 10, 20),
            ("outer", outer, 0, begin, 50),
        ] {
            let lasting = |start, ns| Time::between(start, start + ns);
            let found = Found {
                kind: RegionKind::Range,
                category: tables.texts.text(""),
                message: tables.messages.add(&format!("{name} {run} {}", step / 700)),
                details: Default::default(),
                id,
                thread: run as u32,
                time: lasting(start, ns),
            };
            process.regions.push(tables.region(found));
            parents.push(parent);
            let index = process.work.len();
            process.work.push(Work {
                time: lasting(
                    if is_early(index) {
                        index as u64
                    } else {
                        start + 1
                    },
                    5,
                ),
                id,
                number: index as u64,
                thread: 0,
                activity,
                launch: None,
                replayed_in: None,
            });
        }
    }
    let nesting = Nesting::ById(parents);
    reader
        .add(Format::Rocpd, vec![Draft { process, nesting }])
        .unwrap();
    reader.finish().unwrap()
}

#[test]
fn records_are_linked_within_their_run() {
    let trace = joined_runs();
    let process = &trace.processes[0];
    assert_eq!(process.work.len() as u64, 4 * STEPS);
    for (index, (region, work)) in process.regions.iter().zip(&process.work).enumerate() {
        let parent = index.is_multiple_of(2).then(|| Id::new(index + 1));
        assert_eq!(region.parent, parent, "record {index}");
        if is_early(index) {
            assert_eq!((work.id, work.launch), (0, None), "record {index}");
        } else {
            let launch = (Some(Id::new(index)), region.thread);
            assert_eq!((work.launch, work.thread), launch, "record {index}");
        }
    }
    let warnings = &process.about.warnings;
    assert!(
        matches!(&warnings[..], [only] if only.ends_with("unattributed: 20 records")),
        "{warnings:?}"
    );
    let ledger = Analysis::of(&trace, &Filter::default()).ledger;
    let counts = [ledger.ranges, ledger.attributed.count];
    assert_eq!(counts, [4 * STEPS, 4 * STEPS - 20]);
    let times = [ledger.host_ns, ledger.busy_ns];
    assert_eq!(times, [2 * STEPS * 50, 4 * STEPS * 5]);
}
