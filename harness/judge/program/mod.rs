//! The verdict on a user's program. Each of its processes that ran an operator is a case.

mod fields;
mod modules;
mod observer;
mod place;
mod process;
mod repeats;

use std::collections::BTreeSet;

use super::details::Recorded;
use super::durations::{self, Of};
use super::findings::{faults, signature};
use crate::evidence::{Process, ProgramEvidence, Range, Recording, Watched};
use crate::model::{
    Case, CaseLog, CaseResult, Checks, Durations, EventKind, Failure, Gate, Outcome, Seen, Setup,
    SkipCategory, Subject, Verdict, WORKLOAD_PREFIX,
};

/// Only the harness's own workload can say what these should be.
const NEVER_COMPARED: [&str; 2] = [
    "the lines of stalls and of backward nodes, the sizes of collectives, and the causes of compiles",
    "the exit statuses of children, unless the program passes them on",
];

const MARKERS: &str = "which Python calls have a marker, and the markers' lines";
/// Layers are compared only where the markers of modules are.
const OTHER_MARKERS: &str = "the markers' lines, the markers of calls other than modules', and the layers of outermost modules, shared modules and backward nodes";
const WORKER: &str = "worker";
const FORKED: &str = "forked processes, which torch.profiler can record only with --device cpu";

pub fn outcome(evidence: &ProgramEvidence, setup: &Setup) -> Outcome {
    let ProgramEvidence {
        profiled,
        pids,
        references,
        ..
    } = evidence;
    let (signature, recorded) = (signature(profiled), Recorded::of(profiled));
    let (mut checks, mut all, mut cases) = (Checks::default(), Durations::default(), Vec::new());
    let names = references.iter().flat_map(|records| records.keys());
    for name in names.chain(pids.keys()).collect::<BTreeSet<_>>() {
        if matches!(references[0].get(name), Some(Watched::Never)) {
            checks.leave_out(FORKED, Some(name));
            continue;
        }
        match case(evidence, name, recorded) {
            Some(case) => cases.push(case),
            None if references[0].contains_key(name) == references[1].contains_key(name) => {}
            None => checks.leave_out("a process that only one reference run had", Some(name)),
        }
    }
    for seen in cases.iter().flat_map(|case| &case.seen) {
        checks.add(&seen.checks);
        all.add(&seen.durations);
    }
    let unread = profiled.recording.unread.iter().map(String::as_str);
    let markers = match checks.compared.contains(&Subject::Layers) {
        true => OTHER_MARKERS,
        false => MARKERS,
    };
    for what in unread.chain(NEVER_COMPARED).chain([markers]) {
        checks.leave_out(what, None);
    }
    for (name, process) in pids
        .iter()
        .filter_map(|(name, &pid)| Some((name, with_pid(evidence, pid)?)))
    {
        let is_told = matches!(references[0].get(name), Some(Watched::Whole(it)) if it.process.contains_key(WORKER));
        if process.facts.contains_key(WORKER) && !is_told {
            checks.leave_out("the tag `optrace.worker`", None);
        }
    }
    let mut faults = faults(profiled, signature);
    let wrong = |why| Gate::Process.breach(format!("the profiler's trace is wrong: {why}"));
    faults.extend(check_processes(evidence).err().map(wrong));
    faults.extend(durations::check(&all, Of::Attempt, &mut checks));
    faults.extend(profiled.failures.reference.iter().map(|why| {
        Gate::Reference.breach(format!("the program fails under torch.profiler: {why}"))
    }));
    // A program that runs no operator leaves no trace.
    faults.retain(|it| {
        !cases.is_empty() || ![Gate::TraceReadable, Gate::Sentinels].contains(&it.gate)
    });
    Outcome {
        setup: setup.clone(),
        period: None,
        tracer: None,
        stand_in: profiled.recording.is_stand_in,
        signature,
        probe: None,
        faults,
        checks,
        cases,
        self_test: Vec::new(),
    }
}

fn pid_of(process: &Process) -> Option<u64> {
    process.facts.get("pid")?.parse().ok()
}

fn with_pid(evidence: &ProgramEvidence, pid: u64) -> Option<&Process> {
    let mut processes = evidence.profiled.recording.processes.iter();
    processes.find(|process| pid_of(process) == Some(pid))
}

/// Whether the trace calls the process a DataLoader's worker, if the reference tells.
fn check_role(logged: &CaseLog, process: &Process) -> Result<(), Verdict> {
    let got = process.facts.get(WORKER).map_or("", String::as_str);
    match logged
        .process
        .get(WORKER)
        .filter(|expected| *expected != got)
    {
        Some(expected) => {
            Err(Failure::field("the process", "tag of a worker", expected, got).into())
        }
        None => Ok(()),
    }
}

fn check_clock(process: &Process, expected: (u64, u64)) -> Result<(), Verdict> {
    let is_outside = |it: &&Range| it.start < expected.0 || it.end > expected.1;
    match process.ranges.iter().find(is_outside) {
        Some(range) => Err(Failure::OutsideRun {
            range: range.name().to_owned(),
            expected,
            got: (range.start, range.end),
        }
        .into()),
        None => Ok(()),
    }
}

fn check_processes(evidence: &ProgramEvidence) -> Result<(), String> {
    let Recording {
        processes,
        broken_rules,
        ..
    } = &evidence.profiled.recording;
    if let Some(rule) = broken_rules.first() {
        return Err(format!("it does not hold that {rule}"));
    }
    let mut left: BTreeSet<_> = evidence.pids.values().copied().collect();
    for pid in processes.iter().map(pid_of) {
        if !pid.is_some_and(|pid| left.remove(&pid)) {
            let pid = pid.unwrap_or_default();
            return Err(format!(
                "it has the process {pid} twice, or the program had none such"
            ));
        }
    }
    Ok(())
}

fn is_idle(logged: &CaseLog) -> bool {
    logged.events.iter().all(|event| match event.kind {
        EventKind::Operator => event.name.starts_with(WORKLOAD_PREFIX),
        kind => kind != EventKind::Gpu,
    })
}

/// `None` if there is nothing to judge: the process does not repeat, or no side saw it work.
fn case(evidence: &ProgramEvidence, name: &str, recorded: Recorded) -> Option<CaseResult> {
    let (profiled, pid) = (&evidence.profiled, evidence.pids.get(name).copied());
    let process = pid.and_then(|pid| with_pid(evidence, pid));
    let is_torchs = |range: &Range| range.marker.own().sentinel().is_some();
    let has_work =
        process.is_some_and(|it| !it.activities.is_empty() || it.ranges.iter().any(is_torchs));
    let mut seen = Seen::default();
    let incomplete = |why| Verdict::from(SkipCategory::ReferenceIncomplete.because(why));
    let verdict = match evidence.references.each_ref().map(|it| it.get(name)) {
        _ if profiled.failures.reference.is_some() => {
            incomplete("the program fails under torch.profiler")
        }
        [None, None] if has_work => Failure::ExtraProcess.into(),
        [None, _] | [_, None] => return None,
        [Some(Watched::Whole(first)), Some(Watched::Whole(second))] => match process {
            _ if is_idle(first) && is_idle(second) && !has_work => return None,
            None if is_idle(first) || is_idle(second) => {
                incomplete("it ran operators in only one reference run")
            }
            None if profiled.recording.unreadable.is_some() => Failure::Unreadable.into(),
            None => Failure::LostProcess.into(),
            Some(process) => {
                let judge = process::Judge {
                    name,
                    device: profiled.device,
                    promises: profiled.promises(),
                    recorded,
                };
                let compared = check_role(first, process)
                    .and_then(|()| check_clock(process, evidence.span))
                    .and_then(|()| judge.compare([first, second], process, &mut seen));
                compared.err().unwrap_or(Verdict::Pass)
            }
        },
        _ => incomplete("it was killed before torch.profiler could write its record"),
    };
    Some(CaseResult {
        operators: seen.operators.len(),
        kernels: seen.reference_kernels.len(),
        copies: seen.copies,
        sentinels: super::case::sentinels(process.iter().flat_map(|it| &it.ranges)),
        seen: Some(seen),
        ..CaseResult::new(&Case::program(name), verdict)
    })
}
