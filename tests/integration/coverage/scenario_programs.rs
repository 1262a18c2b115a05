//! The scenarios that are programs of their own: real runs on the CPU, and then their files damaged.

use std::fs;
use std::path::Path;

use rusqlite::Connection;

use crate::coverage::harness::judge;
use crate::coverage::recording::Judged;
use crate::support::{OPTRACE, Out, assert_has, rows};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        stated_scenarios_pass_and_each_damage_fails,
        a_model_passes_and_each_damage_fails,
        the_records_of_memory_are_torch_profilers_and_each_damage_fails,
    ]
}

/// Runs one case, and keeps its files.
#[track_caller]
fn assert_passes(out: &Out, kept: &Path, case: &str) -> Judged {
    let judged = judge(
        out.path(),
        &["--exact", case, "--keep", kept.to_str().unwrap()],
    );
    assert_eq!(
        (judged.status, judged.names("PASS")),
        (0, vec![case]),
        "{}",
        judged.text
    );
    judged
}

/// Judges the kept run with one file changed, and puts the file back.
#[track_caller]
fn assert_fails(kept: &Path, file: &Path, damage: impl FnOnce(), case: &str, reason: &str) {
    let whole = fs::read(file).unwrap();
    damage();
    let judged = judge(kept, &["--judge", kept.to_str().unwrap()]);
    let failed = judged.names("FAIL");
    assert_eq!((judged.status, failed), (1, vec![case]), "{}", judged.text);
    assert_has(&judged.text, reason);
    fs::write(file, whole).unwrap();
}

/// In `sql`, `$` ends a table's name, and `?` is the event of the first range of the operator.
#[track_caller]
fn assert_edit_fails(
    kept: &Path,
    attempt: &str,
    operator: &str,
    sql: &str,
    case: &str,
    reason: &str,
) {
    let mut files = fs::read_dir(kept.join("attempts").join(attempt).join("profile")).unwrap();
    let file = files.next().unwrap().unwrap().path();
    let edit = || {
        let database = Connection::open(&file).unwrap();
        let suffix = rows(
            &database,
            "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'",
        );
        let event =
            format!("(SELECT event_id FROM regions WHERE extdata LIKE '%{operator}:#%' LIMIT 1)");
        let sql = sql.replace('$', &suffix[0]).replace('?', &event);
        assert_eq!(database.execute(&sql, []).unwrap(), 1);
    };
    assert_fails(kept, &file, edit, case, reason);
}

const LOSE: &str = "DELETE FROM rocpd_region$ WHERE event_id = ?";

fn stated_scenarios_pass_and_each_damage_fails() {
    let (out, profiler) = (
        Out::new(),
        shell_words::join(["env", OPTRACE, "profile", "-o", "{out}", "--"]),
    );
    let kept = &out.path().join("kept");
    let mut flags = vec![
        "scenario.fault",
        "--keep",
        kept.to_str().unwrap(),
        "--profiler-cmd",
        &profiler,
    ];
    let others = "crossing early ended forked hidden introspection killed long memory own second secrets size step tasks unclosed";
    flags.extend(others.split(' ').flat_map(|name| ["--skip", name]));
    let judged = judge(out.path(), &flags);
    let [attach, pauses] = ["scenario.fault.attach", "scenario.fault.pauses"];
    let passed = judged.names("PASS");
    assert_eq!(
        (judged.status, passed),
        (0, vec![attach, pauses]),
        "{}",
        judged.text
    );
    assert_eq!(judged.case(attach)["kind"], "scenario");
    assert_eq!(
        judged.case("scenario.fault.changed_graph")["skip_category"],
        "needs_gpu"
    );

    let move_it =
        "UPDATE rocpd_event$ SET extdata = replace(extdata, 'first window', 'before') WHERE id = ?";
    let orphan = "UPDATE rocpd_event$ SET parent_stack_id = 0 WHERE id = ?";
    let lose_records = "UPDATE rocpd_metadata$ SET value = '3' WHERE tag = 'optrace.dropped'";
    for (sql, reason) in [
        (
            LOSE,
            "+first window / nn.Module.Tanh.forward / aten::tanh: 0 calls",
        ),
        (
            move_it,
            "+before / nn.Module.Tanh.forward / aten::tanh: 1 call",
        ),
        (orphan, "the parent id of no range"),
        (lose_records, "the trace is partial: 3 records dropped"),
    ] {
        assert_edit_fails(kept, "0001", "aten::tanh", sql, attach, reason);
    }
    let no_line = "UPDATE rocpd_event$ SET extdata = json_set(extdata, char(36) || '.stalled_at', 'scopes.py:0') WHERE id = ?";
    assert_edit_fails(
        kept,
        "0002",
        "aten::exp",
        no_line,
        pauses,
        "a pause at scopes.py:0",
    );
}

fn a_model_passes_and_each_damage_fails() {
    let (out, case) = (Out::new(), "scenario.model.server.eager");
    let kept = &out.path().join("kept");
    let judged = assert_passes(&out, kept, case);
    assert!(judged.case(case)["operators"].as_u64() > Some(1000));

    let place = "at aten::silu, in the layer blocks.0.mlp, at decoder.py:";
    assert_edit_fails(kept, "0001", "aten::silu", LOSE, case, place);
    let result = kept.join("attempts/0001/profiled/result.json");
    let change = || {
        let text = fs::read_to_string(&result).unwrap();
        fs::write(
            &result,
            text.replace("\"not_finite\": 0", "\"not_finite\": 1"),
        )
        .unwrap();
    };
    assert_fails(
        kept,
        &result,
        change,
        case,
        "under the profiler it computed",
    );
}

fn the_records_of_memory_are_torch_profilers_and_each_damage_fails() {
    let (out, case) = (Out::new(), "scenario.fault.memory");
    let kept = &out.path().join("kept");
    assert_passes(&out, kept, case);

    let last = |fact: &str| {
        format!("(SELECT max(id) FROM rocpd_event$ WHERE extdata ->> 'tensor' = '{fact}')")
    };
    let row = |set: &str, fact| {
        format!(
            "UPDATE rocpd_memory_allocate$ SET {set} WHERE event_id = {}",
            last(fact)
        )
    };
    let event =
        |set: &str, fact| format!("UPDATE rocpd_event$ SET {set} WHERE id = {}", last(fact));
    let key = |key: &str, value: &str, fact| {
        event(
            &format!("extdata = json_set(extdata, char(36) || '.{key}', {value})"),
            fact,
        )
    };
    let (differs, misplaced) = ("other records of memory", "not an instant inside its range");
    for (sql, reason) in [
        (row("size = size + 1", "allocated"), differs),
        (row("size = 1", "failed"), differs),
        (row("address = address + 1", "allocated"), differs),
        (row("type = 'FREE'", "allocated"), differs),
        (
            row(
                "start = start - 1000000000, end = end - 1000000000",
                "allocated",
            ),
            misplaced,
        ),
        (row("end = end + 1", "allocated"), misplaced),
        (event("stack_id = 0", "allocated"), differs),
        (event("stack_id = stack_id - 2", "allocated"), misplaced),
        (key("device", "0", "allocated"), differs),
        (key("number", "1", "allocated"), "has the number"),
        (key("label", "'other'", "optimizer_state"), differs),
        (key("tensor", "'buffer'", "optimizer_state"), differs),
    ] {
        assert_edit_fails(kept, "0001", "", &sql, case, reason);
    }
}
