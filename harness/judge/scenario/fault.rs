//! Holds a trace, and the program's output, against what the program states.

use std::collections::BTreeMap;

use optrace::support::terminal::count;

use crate::evidence::{Group, Tally, Told};
use crate::model::{Case, CaseResult, Failure, Seen, SkipCategory, Stated, Verdict};

const SEPARATOR: &str = " / ";
const ANYWHERE: &str = "*";
const UNSTATED: &str = "all that a scenario does not state";
/// A wrong path can have thousands of frames, and thousands of paths can be wrong.
const MOST_FRAMES: usize = 8;
const MOST_STRAYS: usize = 20;

pub fn judge(case: &Case, told: &Told) -> CaseResult {
    let (statement, mut seen) = (&told.statement, Seen::default());
    if told.output_alone != statement.output {
        let (got, expected) = (&told.output_alone, &statement.output);
        let why = format!("with no profiler running, it printed {got:?} in place of {expected:?}");
        return CaseResult::new(case, SkipCategory::WorkloadRuntimeError.because(why));
    }
    seen.checks.leave_out(UNSTATED, Some(&case.name));
    let failures = failures(told);
    let verdict = match failures.is_empty() {
        true => Verdict::Pass,
        false => Verdict::Fail(failures),
    };
    let sum = |of: fn(&Stated) -> u64| statement.ranges.iter().map(of).sum::<u64>() as usize;
    CaseResult {
        operators: sum(|it| it.calls),
        kernels: sum(|it| it.kernels.unwrap_or(0)),
        seen: Some(seen),
        ..CaseResult::new(case, verdict)
    }
}

fn whole(reason: impl Into<String>) -> Failure {
    let reason = reason.into();
    Failure::Whole { reason }
}

fn differing(subject: &str, [expected, got]: [&[String]; 2]) -> Option<Failure> {
    let text = |lines: &[String]| lines.iter().flat_map(|line| [line, "\n"]).collect();
    (expected != got).then(|| Failure::Statement {
        subject: subject.to_owned(),
        expected: text(expected),
        got: text(got),
    })
}

fn failures(told: &Told) -> Vec<Failure> {
    let statement = &told.statement;
    let (None, Some(pid)) = (&told.failure, told.pid) else {
        let how = told.failure.clone();
        return vec![Failure::Ended { how }];
    };
    let tally = match &told.tally {
        Ok(tally) => tally,
        Err(error) => {
            return vec![whole(format!(
                "the profiler left no readable trace: {error}"
            ))];
        }
    };
    let [expected, got] = lines(&statement.ranges, tally);
    let losses = &tally.recording.losses;
    let too_large = statement.most_bytes.filter(|&most| tally.bytes > most);
    let longest = tally.longest_kernel_ns;
    let too_long = statement.most_kernel_ns.filter(|&most| longest > most);
    [
        differing("output", [&statement.output, &told.output]),
        differing("ranges", [&expected, &got]),
        differing("records of memory", [&statement.memory, &tally.memory]),
        (!tally.pids.contains(&pid)).then_some(Failure::LostProcess),
        (statement.partial && losses.is_empty())
            .then(|| whole("the trace has lost records, and does not say that it is partial")),
        (!statement.partial && !losses.is_empty()).then(|| {
            whole(format!(
                "nothing should be lost, but the trace is partial: {}",
                losses.join("; ")
            ))
        }),
        (told.has_the_secret).then(|| whole("the trace holds a secret from the command line")),
        too_long.map(|most| whole(format!("a kernel takes {longest} ns, and may take {most}"))),
        too_large.map(|most| {
            whole(format!(
                "the trace takes {} bytes, and may take {most}",
                tally.bytes
            ))
        }),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn is_at(stated: &Stated, path: &[String]) -> bool {
    let mut outward = path.iter().rev();
    for name in stated.path.rsplit(SEPARATOR) {
        if name == ANYWHERE {
            return true;
        } else if outward.next().is_none_or(|frame| frame != name) {
            return false;
        }
    }
    outward.next().is_none()
}

/// What is stated and what the trace has, in lines that are equal if the two agree.
fn lines(all: &[Stated], tally: &Tally) -> [Vec<String>; 2] {
    let place = |path: &[String]| all.iter().position(|stated| is_at(stated, path));
    let (mut found, mut kernels) = (vec![Vec::new(); all.len()], vec![0; all.len()]);
    let mut strays = BTreeMap::<String, u64>::new();
    for group in &tally.groups {
        let (path, own) = (&group.path, group.path.last().map(String::as_str));
        match place(path) {
            Some(index) => found[index].push(group),
            None if all.iter().any(|it| it.path.rsplit(SEPARATOR).next() == own) => {
                *strays.entry(spell(path)).or_default() += group.calls;
            }
            None => {}
        }
        if let Some(index) = (1..=path.len())
            .rev()
            .find_map(|depth| place(&path[..depth]))
        {
            kernels[index] += group.kernels;
        }
    }
    let (mut expected, mut got) = (Vec::new(), Vec::new());
    for ((stated, groups), kernels) in all.iter().zip(found).zip(kernels) {
        expected.push(line(stated));
        got.push(line(&observed(stated, &groups, kernels)));
        got.extend(groups.iter().find_map(|group| wrong_parent(group)));
    }
    let strays = strays.into_iter().take(MOST_STRAYS);
    got.extend(strays.map(|(path, calls)| format!("{path}: {}", count(calls, "call"))));
    let unowned = tally.unowned_kernels;
    got.extend((unowned > 0).then(|| format!("outside every range: {}", count(unowned, "kernel"))));
    [expected, got]
}

/// It has only what `stated` speaks of.
fn observed(stated: &Stated, groups: &[&Group], kernels: u64) -> Stated {
    let calls = groups.iter().map(|it| it.calls).sum();
    let pauses = || groups.iter().flat_map(|it| &it.pauses);
    let paused_at = |expected: &String| {
        let is_right = |line: &str| line.rsplit('/').next() == Some(expected);
        match pauses().find(|(line, _)| !is_right(line)) {
            Some((wrong, _)) => wrong.clone(),
            None if pauses().map(|it| it.1).sum::<u64>() == calls => expected.clone(),
            None => "no line".to_owned(),
        }
    };
    Stated {
        path: stated.path.clone(),
        calls,
        kernels: stated.kernels.and(Some(kernels)),
        unfinished: groups.iter().map(|it| it.unfinished).sum(),
        paused_at: stated.paused_at.as_ref().map(paused_at),
    }
}

/// A backward node has its forward operator's frames between its parent's and its own.
fn wrong_parent(group: &Group) -> Option<String> {
    let around = &group.path[..group.path.len() - 1];
    let is_right = |parent: &String| match around.last() {
        Some(_) if group.is_backward => around.contains(parent),
        Some(name) => name == parent,
        None => parent.is_empty(),
    };
    let (parent, calls) = group.parents.iter().find(|it| !is_right(it.0))?;
    let parent = if parent.is_empty() {
        "no range"
    } else {
        parent
    };
    let (path, calls) = (spell(&group.path), count(*calls, "call"));
    Some(format!("{path}: {calls} with the parent id of {parent}"))
}

fn line(stated: &Stated) -> String {
    let mut parts = vec![count(stated.calls, "call")];
    parts.extend(
        stated
            .kernels
            .filter(|&it| it > 0)
            .map(|it| count(it, "kernel")),
    );
    parts.extend((stated.unfinished > 0).then(|| format!("{} unfinished", stated.unfinished)));
    parts.extend(
        stated
            .paused_at
            .iter()
            .map(|it| format!("after a pause at {it}")),
    );
    format!("{}: {}", stated.path, parts.join(", "))
}

fn spell(path: &[String]) -> String {
    match path.len().saturating_sub(MOST_FRAMES) {
        0 => path.join(SEPARATOR),
        more => format!("...{SEPARATOR}{}", path[more..].join(SEPARATOR)),
    }
}
