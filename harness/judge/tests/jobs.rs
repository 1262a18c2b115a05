//! The like jobs of a program's workers end in an order that is chance.

use super::record;
use crate::judge::launches;
use crate::judge::pairing::Pairing;
use crate::judge::profiled::Trace;
use crate::judge::reference::Reference;
use crate::judge::tree::Extent;
use crate::model::*;

/// Each side has two jobs of this name, whose kernels have these registers.
fn agree(job: &str, expected: [u64; 2], got: [u64; 2]) -> bool {
    let jobs = [2, 3].map(|thread| format!("{job}; thread={thread}\n * k2\n"));
    let outline = format!("{BEGIN_PREFIX}p\n{}{END_PREFIX}p", jobs.concat());
    let (mut log, mut process) = record(&[&outline]);
    let launch = |registers| Launch {
        registers,
        grid: [1; 3],
        ..Launch::default()
    };
    let events = &mut log.get_mut(&format!("{BEGIN_PREFIX}p")).unwrap().events;
    let kernels = events.iter_mut().filter(|it| it.name == "k2");
    for (event, registers) in kernels.zip(expected) {
        (event.launch, event.os_thread) = (Some(launch(registers)), registers as i64);
    }
    let kernels = process
        .activities
        .iter_mut()
        .filter(|it| it.work.kernel() == Some("k2"));
    for (activity, registers) in kernels.zip(got) {
        (activity.launch, activity.stream) = (launch(registers), registers);
    }
    let (process, promises) = ([process], Method::default().tool.promises(Device::Cuda));
    let reference = Reference::build(events, "p", Extent::Whole, true).unwrap();
    let profiled = Trace::new(&process, promises).case("p", Extent::Whole, &reference.seen, &[]);
    let profiled = profiled.unwrap();
    let pairing = Pairing::new(&profiled, &reference).with_loose_jobs();
    let Seen {
        checks, durations, ..
    } = &mut Seen::default();
    launches::check(&pairing, false, checks, durations).is_ok()
}

#[test]
fn they_may_swap_places_unless_they_are_autograds() {
    let autograds = "autograd::engine::evaluate_function: MulBackward0";
    assert!(agree("aten::copy_", [1, 2], [2, 1]));
    assert!(!agree("aten::copy_", [1, 2], [1, 3]));
    assert!(agree(autograds, [1, 2], [1, 2]));
    assert!(!agree(autograds, [1, 2], [2, 1]));
}
