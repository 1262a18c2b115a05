//! Checks what a trace says outside its cases: whose it is, and that it holds nothing else.

use std::collections::HashMap;
use std::iter;

use super::details::Recorded;
use super::python_tier::TRITON;
use crate::evidence::{Evidence, Process, Range};
use crate::model::{
    BEGIN_PREFIX, CaseLog, Checks, END_PREFIX, IMPORTING, PROBE, PROBES, Subject, TIMING_PROBE,
};

/// The error completes "the profiler's trace is wrong:".
pub fn check(evidence: &Evidence, checks: &mut Checks) -> Result<(), String> {
    let recording = &evidence.recording;
    if let Some(rule) = recording.broken_rules.first() {
        return Err(format!("it does not hold that {rule}"));
    }
    for what in &recording.unread {
        checks.leave_out(what, None);
    }
    if !evidence.is_whole() || !evidence.promises().fields {
        return Ok(());
    }
    let [process] = &recording.processes[..] else {
        let count = recording.processes.len();
        return Err(format!("it has {count} processes, and the workload is one"));
    };
    let logged = evidence
        .profiled
        .get(PROBE)
        .filter(|it| !it.process.is_empty());
    check_facts(
        process,
        logged.ok_or("the workload did not get to describe its process")?,
        Recorded::of(evidence).causes,
    )?;
    check_extent(process, evidence, checks)?;
    check_counts(process)?;
    checks
        .compared
        .extend([Subject::Process, Subject::CallCounts]);
    Ok(())
}

fn check_facts(process: &Process, logged: &CaseLog, causes: bool) -> Result<(), String> {
    // The workload names each tracing library in its process, with a hash.
    if let Some(loaded) = logged.tracer.as_ref().filter(|it| it.contains("cupti")) {
        let got = process.facts.get("tracer").map_or("", String::as_str);
        if !got
            .rsplit('/')
            .next()
            .is_some_and(|name| name.contains("cupti") && loaded.contains(name))
        {
            return Err(format!(
                "its tracer is `{got}`, and the workload had {loaded}"
            ));
        }
    }
    let own = [("tier", "c++"), ("worker", "")].into_iter();
    let facts = logged
        .process
        .iter()
        .map(|(name, value)| (&**name, &**value));
    // Release 0.1.0 had no ids of GPUs.
    let is_due = |&(name, _): &(&str, &str)| causes || name != "gpu";
    for (name, expected) in facts.chain(own).filter(is_due) {
        let got = process.facts.get(name).map_or("", String::as_str);
        // A secret in the command is masked.
        let agrees = |(ours, theirs): (&str, &str)| ours == theirs || theirs.ends_with("***");
        let [ours, theirs] = [expected, got].map(|text| text.split(' '));
        if ours.clone().count() != theirs.clone().count() || !iter::zip(ours, theirs).all(agrees) {
            return Err(format!(
                "its {name} is `{got}`, and the workload's is `{expected}`"
            ));
        }
    }
    Ok(())
}

/// Between the cases the workload runs nothing of torch's.
fn check_extent(process: &Process, evidence: &Evidence, checks: &mut Checks) -> Result<(), String> {
    let named = |prefix| -> HashMap<&str, &Range> {
        let ranges = process.ranges.iter();
        ranges
            .filter_map(|range| Some((range.name().strip_prefix(prefix)?, range)))
            .collect()
    };
    let (begins, ends) = (named(BEGIN_PREFIX), named(END_PREFIX));
    let cases = evidence
        .cases
        .iter()
        .map(|case| &*case.name)
        .chain(PROBES)
        .chain([TIMING_PROBE]);
    // A case that lacks either end has failed, and is taken to last to the next.
    let mut spans: Vec<_> = cases
        .filter_map(|case| {
            Some((
                begins.get(case)?.start,
                ends.get(case).map_or(u64::MAX, |it| it.end),
            ))
        })
        .collect();
    spans.sort_unstable();
    let imported = evidence
        .profiled
        .get(PROBE)
        .map(|it| it.imported.join(", "));
    if let Some(modules) = imported.filter(|it| !it.is_empty()) {
        let ends = begins.get(IMPORTING).zip(ends.get(IMPORTING));
        let span = ends.map(|(begin, end)| (begin.start, end.end));
        let span = span.filter(|span| spans.first().is_none_or(|first| span.1 <= first.0));
        spans.insert(
            0,
            span.ok_or("it does not show the imports ending before the first case")?,
        );
        checks.leave_out(&format!("whatever runs as {modules} is imported"), None);
    }
    let is_outside = |time: u64| {
        let before = spans.partition_point(|span| span.0 <= time).checked_sub(1);
        before.is_none_or(|before| spans[before].1 < time)
    };
    if let Some(stray) = process.ranges.iter().find(|range| is_outside(range.start)) {
        return Err(format!("it has {} outside every case", stray.name()));
    }
    let mut unowned = process.activities.iter().filter(|it| it.owner.is_none());
    match unowned.find(|it| is_outside(it.start)) {
        Some(stray) => Err(format!("it has a {} outside every case", stray.work)),
        None => Ok(()),
    }
}

/// A function's calls are numbered through the process, and a Triton kernel's on each thread. Those
/// of modules and optimizers are each object's, and are checked in their cases.
fn check_counts(process: &Process) -> Result<(), String> {
    let mut ranges: Vec<_> = process.ranges.iter().collect();
    ranges.sort_by_key(|range| range.start);
    let mut counts = HashMap::<_, u64>::new();
    for range in ranges {
        let (name, own) = (range.name(), range.marker.own());
        let is_counted = own.sentinel().is_none()
            && !name.starts_with("torch.compile")
            && !range.extdata.flag("annotation")
            && name != "torch.autograd.Function.apply";
        let count = counts
            .entry((name, name.starts_with(TRITON).then_some(range.thread)))
            .or_default();
        *count = if is_counted { *count + 1 } else { 1 };
        let is_an_objects = name.starts_with("nn.Module.") || name.starts_with("optimizer.");
        if own.call != *count && !is_an_objects && name != "torch.compile.autotuning" {
            return Err(format!("it counts call {count} of {name} as #{}", own.call));
        }
    }
    Ok(())
}
