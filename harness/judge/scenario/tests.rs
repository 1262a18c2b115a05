use super::fault;
use crate::evidence::{Group, Tally, Told};
use crate::model::{Case, Stated, Statement, Status};

fn group(path: &str, calls: u64, kernels: u64) -> Group {
    let path: Vec<_> = path.split(' ').map(str::to_owned).collect();
    let parent = path.iter().rev().nth(1).cloned().unwrap_or_default();
    Group {
        path,
        calls,
        kernels,
        parents: [(parent, calls)].into(),
        ..Group::default()
    }
}

/// A trace that agrees with its statement.
fn told() -> Told {
    let stated = |path: &str, calls, kernels| Stated {
        path: path.to_owned(),
        calls,
        kernels,
        ..Stated::default()
    };
    let mut ranges = vec![
        stated("a", 1, Some(0)),
        stated("a / op", 3, Some(3)),
        stated("* / deep", 2, None),
        stated("skipped", 0, None),
    ];
    ranges[0].paused_at = Some("x.py:3".to_owned());
    let mut groups = vec![
        group("a", 1, 0),
        group("a op", 3, 1),
        group("a op inner", 3, 2),
        group("deep", 1, 5),
        group("deep deep", 1, 0),
        group("set-up", 9, 9),
    ];
    groups[0].pauses.insert("folder/x.py:3".to_owned(), 1);
    let output = vec!["7".to_owned()];
    Told {
        statement: Statement {
            ranges,
            output: output.clone(),
            most_bytes: Some(100),
            most_kernel_ns: Some(7),
            ..Statement::default()
        },
        output_alone: output.clone(),
        output,
        failure: None,
        pid: Some(5),
        tally: Ok(Tally {
            groups,
            pids: vec![4, 5],
            bytes: 100,
            ..Tally::default()
        }),
        has_the_secret: false,
    }
}

fn judged(change: impl FnOnce(&mut Told)) -> (Status, String) {
    let mut told = told();
    change(&mut told);
    let result = fault::judge(&Case::named("scenario.fault.x"), &told);
    let text = serde_json::json!(result)["reason"].to_string();
    (result.status(), text)
}

#[track_caller]
fn assert_fails(reason: &str, change: impl FnOnce(&mut Told)) {
    let (status, text) = judged(change);
    assert!(status == Status::Fail && text.contains(reason), "{text}");
}

#[test]
fn a_trace_passes_if_it_is_as_stated() {
    assert_eq!(judged(|_| {}).0, Status::Pass);
    let partial = |told: &mut Told| {
        told.statement.partial = true;
        (told.tally.as_mut().unwrap().recording.losses).push("killed".to_owned());
    };
    assert_eq!(judged(partial).0, Status::Pass);
}

#[test]
fn each_damage_to_the_trace_fails() {
    type Damage = fn(&mut Tally);
    let damages: [(&str, Damage); 17] = [
        ("+cpu allocates 4", |it| {
            it.memory.push("cpu allocates 4".to_owned())
        }),
        ("+a / op: 2 calls", |it| it.groups[1].calls -= 1),
        ("+a / op: 3 calls, 4 kernels", |it| {
            it.groups[2].kernels += 1
        }),
        ("+a: 1 call, 1 kernel", |it| it.groups[0].kernels += 1),
        ("+b / a / op: 1 call", |it| {
            it.groups.push(group("b a op", 1, 0))
        }),
        ("+op: 1 call", |it| it.groups.push(group("op", 1, 0))),
        ("+skipped: 1 call", |it| {
            it.groups.push(group("skipped", 1, 0))
        }),
        ("+* / deep: 1 call", |it| drop(it.groups.remove(4))),
        ("1 unfinished", |it| it.groups[1].unfinished = 1),
        ("parent id of no range", |it| {
            it.groups[1].parents = [(String::new(), 3)].into()
        }),
        ("pause at x.py:0", |it| {
            it.groups[0].pauses = [("x.py:0".to_owned(), 1)].into()
        }),
        ("pause at no line", |it| it.groups[0].pauses.clear()),
        ("outside every range: 1 kernel", |it| it.unowned_kernels = 1),
        ("no trace of this process", |it| it.pids = vec![4]),
        ("a kernel takes 8 ns", |it| it.longest_kernel_ns = 8),
        ("takes 101 bytes", |it| it.bytes += 1),
        ("is partial: why", |it| {
            it.recording.losses.push("why".to_owned())
        }),
    ];
    for (reason, damage) in damages {
        assert_fails(reason, |told| damage(told.tally.as_mut().unwrap()));
    }
}

#[test]
fn harm_and_silence_fail() {
    assert_fails("other output", |it| it.output.clear());
    assert_fails("segfault", |it| it.failure = Some("segfault".to_owned()));
    assert_fails("exited with 0", |it| it.pid = None);
    assert_fails("no readable trace: why", |it| {
        it.tally = Err("why".to_owned())
    });
    assert_fails("does not say that it is partial", |it| {
        it.statement.partial = true
    });
    assert_fails("holds a secret", |it| it.has_the_secret = true);
}

#[test]
fn a_program_that_is_wrong_by_itself_is_skipped() {
    assert_eq!(judged(|it| it.output_alone.clear()).0, Status::Skip);
}
