//! A database that AMD's tools would misread fails the run, however right its tables are.

use std::fs;

use crate::coverage::damage::LINEAR;
use crate::coverage::recording::Recording;
use crate::support::{assert_has, rows};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        all_views_dropped,
        an_empty_view_or_one_that_repeats_a_row,
        operators_that_share_an_id,
        rows_that_cannot_be_right,
        a_file_that_is_damaged_doubled_or_missing,
        a_recording_that_says_it_is_partial,
    ]
}

#[track_caller]
fn assert_unreadable(cause: &str, damage: impl FnOnce(&Recording)) {
    let recording = Recording::around(LINEAR);
    damage(&recording);
    let judged = recording.judge(&[]);
    let first = &judged.report["failed_gates"][0];
    assert_eq!(
        (judged.status, first["gate"].as_str(), judged.names("PASS")),
        (1, Some("trace_readable"), vec![]),
        "{cause}"
    );
    assert_has(first["message"].as_str().unwrap(), cause);
}

fn all_views_dropped() {
    assert_unreadable(
        "AMD's tools need the view `regions`: no such table",
        |recording| {
            let database = recording.database();
            let views =
                "SELECT 'DROP VIEW `' || name || '`;' FROM sqlite_master WHERE type = 'view'";
            database
                .execute_batch(&rows(&database, views).concat())
                .unwrap();
        },
    );
}

fn an_empty_view_or_one_that_repeats_a_row() {
    let all_but_one = "SELECT * FROM old WHERE id > (SELECT min(id) FROM old)";
    let repeating = format!("{all_but_one} UNION ALL SELECT * FROM ({all_but_one} LIMIT 1)");
    for (view, select, cause) in [
        (
            "kernels",
            "SELECT * FROM old WHERE 0",
            "the view `kernels` shows 0 rows, and the table rocpd_kernel_dispatch holds ",
        ),
        ("regions", all_but_one, "and the table rocpd_region holds "),
        (
            "kernels",
            &repeating,
            "rows of the view `kernels` share an id",
        ),
        (
            "kernel_symbols",
            all_but_one,
            "the view `kernel_symbols` lacks its kernel",
        ),
        (
            "processes",
            "SELECT * FROM old WHERE 0",
            "it names no process",
        ),
    ] {
        assert_unreadable(cause, |recording| {
            let sql = format!(
                "CREATE TABLE old AS SELECT * FROM {view}; DROP VIEW {view}; CREATE VIEW {view} AS {select}"
            );
            recording.database().execute_batch(&sql).unwrap();
        });
    }
}

/// They hold no range and own no work, so no other record depends on their ids.
fn operators_that_share_an_id() {
    assert_unreadable("122 ranges or calls share the id 999999", |recording| {
        recording.execute(
            "UPDATE rocpd_event$ SET stack_id = 999999 WHERE id IN (SELECT event_id FROM regions \
             WHERE stack_id NOT IN (SELECT parent_stack_id FROM regions UNION SELECT stack_id FROM kernels \
             UNION SELECT stack_id FROM memory_copies) LIMIT 122)",
        );
    });
}

fn rows_that_cannot_be_right() {
    let first = "WHERE id = (SELECT min(event_id) FROM regions)";
    let metadata =
        |tag, value| format!("UPDATE rocpd_metadata$ SET value = '{value}' WHERE tag = '{tag}'");
    let event = |change| format!("UPDATE rocpd_event$ SET {change} {first}");
    let kernels = |change| format!("UPDATE rocpd_kernel_dispatch$ SET {change}");
    for (sql, cause) in [
        (metadata("schema_version", "4"), "its schema is version 4"),
        (metadata("optrace.format", "2"), "format 2; upgrade optrace"),
        (metadata("optrace.dropped", "some"), "`some`, not a count"),
        (
            format!("DELETE FROM rocpd_event$ {first}"),
            "refers to a row that rocpd_event",
        ),
        (
            event("category_id = 999999"),
            "refers to a row that rocpd_string",
        ),
        (event("stack_id = 0"), "a range or call has no id"),
        (event("parent_stack_id = stack_id"), "is its own ancestor"),
        (event("extdata = '{'"), "its extdata is not valid"),
        (
            event("extdata = '{\"unfinished\": 1}'"),
            "`unfinished` is 1",
        ),
        (
            "UPDATE rocpd_region$ SET end = start - 1".into(),
            "before its start",
        ),
        (kernels("end = start - 1"), "before its start"),
        (kernels("start = -1"), "its start is negative"),
        (kernels("grid_size_y = -1"), "its grid_y is negative"),
        (kernels("start = 'soon'"), "Invalid column type Text"),
        (kernels("tid = NULL"), "the view `kernels` shows 0 rows"),
    ] {
        assert_unreadable(cause, |recording| recording.execute(&sql));
    }
}

fn a_file_that_is_damaged_doubled_or_missing() {
    assert_unreadable("malformed", |recording| {
        let bytes = fs::read(recording.file()).unwrap();
        fs::write(recording.file(), &bytes[..bytes.len() / 2]).unwrap();
    });
    assert_unreadable("it is not a rocpd database", |recording| {
        fs::write(recording.profile().join("empty.db"), "").unwrap();
    });
    assert_unreadable("hold the same process", |recording| {
        fs::copy(recording.file(), recording.profile().join("copy.db")).unwrap();
    });
    assert_unreadable("holds no rocpd database", |recording| {
        fs::remove_file(recording.file()).unwrap();
    });
}

fn a_recording_that_says_it_is_partial() {
    for (sql, cause) in [
        (
            "UPDATE rocpd_metadata$ SET value = '3' WHERE tag = 'optrace.dropped'",
            "3 records dropped",
        ),
        (
            "DELETE FROM rocpd_metadata$ WHERE tag = 'optrace.dropped'",
            "the recording was not finished",
        ),
        (
            "INSERT INTO rocpd_metadata$ (tag, value) VALUES ('optrace.problem', 'a full disk')",
            "a full disk",
        ),
    ] {
        let recording = Recording::around(LINEAR);
        recording.execute(sql);
        let judged = recording.judge(&[]);
        assert_eq!((judged.status, judged.gates()), (1, vec!["trace_whole"]));
        assert_has(&judged.text, cause);
    }
}
