//! rocpd databases: their versions, merged ones, and damage.

use std::fs;
use std::ops::Range;

use rusqlite::Connection;
use serde_json::json;

use super::support::{Folder, essence, gzip, pick, table_suffix};
use crate::coverage::recording::Recording;
use crate::support::{Analysis, OPTRACE, assert_has, rows, run, shared_data};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        a_stored_database_opens_whole,
        later_versions_of_schema_3_are_read,
        rows_that_amds_views_hide_are_kept,
        the_way_rows_are_stored_makes_no_difference,
        a_row_with_a_damaged_id_is_not_passed_over,
        every_row_before_a_damaged_page_is_read,
        every_row_before_a_damaged_string_is_read,
        a_fault_is_named_in_a_row_that_is_otherwise_a_repeat,
        repeated_rows_keep_their_own_values,
        inputs_are_never_changed,
        bad_input_is_named,
    ];
    all.extend(tests![SharedData: markers_calls_and_counters_join_by_amds_rules, a_merged_database_keeps_each_process_apart]);
    all
}

fn folder_with(recording: &Recording) -> Folder {
    let folder = Folder::new();
    folder.take("in/a.db", &recording.file());
    folder
}

/// The recording is in format 1, and must open in every later release.
fn a_stored_database_opens_whole() {
    let recording = Recording::unpack();
    let stored = |sql| rows(&recording.database(), sql)[0].parse::<u64>().unwrap();
    let kernels = stored("SELECT count(*) FROM rocpd_kernel_dispatch");
    assert_eq!(
        Analysis::of(recording.folder.path()).ledger(&[
            "ranges",
            "kernels",
            "attributed",
            "kernel_ns",
            "partial"
        ]),
        json!([
            stored("SELECT count(*) FROM rocpd_region"),
            kernels,
            kernels,
            stored("SELECT sum(duration) FROM kernels"),
            false
        ])
    );
    assert!(kernels > 100);
}

fn later_versions_of_schema_3_are_read() {
    let recording = Recording::unpack();
    let expected = essence(Analysis::of(&recording.file()));
    recording.execute("UPDATE rocpd_metadata$ SET value = '3.0.4' WHERE tag = 'schema_version'");
    // The name holds the marker's text, and dispatches have further columns.
    recording.execute(
        "ALTER TABLE rocpd_kernel_dispatch$ ADD graph_exec_id INTEGER;
         INSERT OR IGNORE INTO rocpd_string$ (string) SELECT extdata ->> 'message' FROM regions;
         UPDATE rocpd_region$ SET name_id = (SELECT s.id FROM rocpd_event$ e, rocpd_string$ s WHERE e.id = event_id AND s.string = e.extdata ->> 'message');
         UPDATE rocpd_event$ SET extdata = '{}' WHERE id % 2 = 0",
    );
    assert_eq!(essence(Analysis::of(&recording.file())), expected);
}

fn rows_that_amds_views_hide_are_kept() {
    let recording = Recording::unpack();
    let expected = essence(Analysis::of(&recording.file()));
    recording.execute("UPDATE rocpd_kernel_dispatch$ SET region_name_id = NULL, tid = NULL");
    assert_eq!(
        rows(&recording.database(), "SELECT count(*) FROM kernels"),
        ["0"]
    );
    assert_eq!(essence(Analysis::of(&recording.file())), expected);
}

fn the_way_rows_are_stored_makes_no_difference() {
    let expected = essence(Analysis::of(&Recording::unpack().file()));
    for sql in [
        "PRAGMA page_size = 512; VACUUM",
        "PRAGMA auto_vacuum = FULL; PRAGMA page_size = 65536; VACUUM",
        // Only the first rows have the new column, and an index offers another order.
        "ALTER TABLE rocpd_region$ ADD more; CREATE INDEX by_end ON rocpd_region$ (end);
         UPDATE rocpd_region$ SET more = 1 WHERE id IN (SELECT id FROM rocpd_region$ ORDER BY id LIMIT 2000)",
        // Ids that end at the largest there is, and ids that are far apart.
        "UPDATE rocpd_region$ SET id = id - (SELECT max(id) FROM rocpd_region$) + 9223372036854775807",
        "UPDATE rocpd_region$ SET id = id << 32",
        // The ids are a column like any other.
        "CREATE TABLE copy AS SELECT * FROM rocpd_event$ ORDER BY id DESC; DROP TABLE rocpd_event$;
         CREATE TABLE rocpd_event$ AS SELECT * FROM copy",
    ] {
        let recording = Recording::unpack();
        // Nothing reads that column, and longer rows leave the pages out of order.
        recording.execute(&format!("UPDATE rocpd_event$ SET call_stack = zeroblob(id % 7 * 800); {sql}"));
        assert!(essence(Analysis::of(&recording.file())) == expected, "{sql}");
    }
}

fn a_row_with_a_damaged_id_is_not_passed_over() {
    let recording = Recording::unpack();
    recording.execute(
        "CREATE TEMP TABLE ids AS SELECT id AS old, 20000 + row_number() OVER (ORDER BY id) * 2 AS new FROM rocpd_region$;
         UPDATE rocpd_region$ SET id = -(SELECT new FROM ids WHERE old = id); UPDATE rocpd_region$ SET id = -id; VACUUM",
    );
    // Row 21000 starts with its id in three bytes, its header's size, and a NULL for the id's column.
    let mut bytes = fs::read(recording.file()).unwrap();
    let is_row = |start: &[u8]| start[..3] == [0x81, 0xa4, 0x08] && start[3] < 20 && start[4] == 0;
    let places: Vec<_> = (0..bytes.len() - 5)
        .filter(|&at| is_row(&bytes[at..]))
        .collect();
    places.into_iter().for_each(|at| bytes[at] = 0x8f);
    fs::write(recording.file(), bytes).unwrap();
    let ran = run(&duct::cmd!(OPTRACE, "analyze", recording.file()));
    assert_eq!(ran.status, 1, "{}", ran.stderr);
    assert_has(&ran.stderr, "but its ids lead to");
}

/// The bytes of the leaf page at that percentage of a table, and the number of rows before it.
fn leaf(recording: &Recording, table: &str, percent: u32) -> (Range<usize>, usize) {
    let sql = format!(
        "WITH leaves AS (SELECT * FROM dbstat WHERE pagetype = 'leaf'
             AND name = '{table}' || (SELECT value FROM rocpd_metadata WHERE tag = 'uuid'))
         SELECT pgoffset, pgsize, sum(ncell) OVER (ORDER BY path) - ncell FROM leaves ORDER BY path
         LIMIT 1 OFFSET (SELECT count(*) * {percent} / 100 FROM leaves)"
    );
    let found = recording
        .database()
        .query_row(&sql, [], |row| row.try_into());
    let (start, size, before): (u32, u32, u32) = found.unwrap();
    (start as usize..(start + size) as usize, before as usize)
}

/// A folder whose `a.db` has zeros in place of those bytes.
fn wiped(recording: &Recording, page: Range<usize>) -> Folder {
    let mut bytes = fs::read(recording.file()).unwrap();
    bytes[page].fill(0);
    Folder::with("a.db", bytes)
}

/// A query for the id of the row that has that many before it.
fn id_after(table: &str, rows: usize) -> String {
    format!("(SELECT id FROM {table}$ ORDER BY id LIMIT 1 OFFSET {rows})")
}

fn every_row_before_a_damaged_page_is_read() {
    for percent in [37, 61, 90] {
        let recording = Recording::unpack();
        let (page, before) = leaf(&recording, "rocpd_region", percent);
        let count = format!("after {before} rows of rocpd_region");
        wiped(&recording, page.clone()).assert_refused("a.db", &[&count, "malformed"]);

        let last = id_after("rocpd_region", before - 1);
        recording.execute(&format!(
            "UPDATE rocpd_region$ SET start = -start WHERE id = {last}"
        ));
        wiped(&recording, page).assert_refused("a.db", &["`start` is negative"]);
    }
}

fn every_row_before_a_damaged_string_is_read() {
    let recording = Recording::unpack();
    recording.execute(
        "WITH RECURSIVE ids (id) AS (SELECT 8000000 UNION ALL SELECT id + 1 FROM ids WHERE id < 8020000)
         INSERT INTO rocpd_string$ (id, string) SELECT id, 'unused ' || id FROM ids",
    );
    let (page, before) = leaf(&recording, "rocpd_string", 80);
    let lost = id_after("rocpd_string", before);
    // Categories are looked up before names, but the earlier row counts.
    let [first, second] = [1500, 1510].map(|rows| id_after("rocpd_region", rows));
    recording.execute(&format!(
        "UPDATE rocpd_region$ SET name_id = {lost} WHERE id = {first};
         UPDATE rocpd_event$ SET category_id = {lost} WHERE id = (SELECT event_id FROM rocpd_region$ WHERE id = {second})"
    ));
    wiped(&recording, page)
        .assert_refused("a.db", &["after 1500 rows of rocpd_region", "malformed"]);
}

/// Adds copies of a table's last row, with the ids 9000001 to 9000003.
fn repeat_last(recording: &Recording, table: &str) {
    recording.execute(&format!(
        "CREATE TEMP TABLE last AS SELECT * FROM {table}$ ORDER BY id DESC LIMIT 1; UPDATE last SET id = 9000000; {}",
        format!("UPDATE last SET id = id + 1; INSERT INTO {table}$ SELECT * FROM last;").repeat(3)
    ));
}

fn a_fault_is_named_in_a_row_that_is_otherwise_a_repeat() {
    let (region, kernel) = ("rocpd_region", "rocpd_kernel_dispatch");
    for (table, change, fault) in [
        (region, "start = -1", "`start` is negative"),
        (region, "end = 0.5", "`end` is not a whole number"),
        (region, "event_id = 8000000", "8000000 of rocpd_event"),
        (region, "name_id = 8000000", "8000000 of rocpd_string"),
        (region, "tid = 8000000", "8000000 of rocpd_info_thread"),
        (kernel, "dispatch_id = -1", "`dispatch_id` is negative"),
        (kernel, "grid_size_z = 'x'", "`grid_size_z` is not a whole"),
        (kernel, "agent_id = 8000000", "8000000 of rocpd_info_agent"),
        ("rocpd_memory_copy", "size = 0.5", "`size` is not a whole"),
    ] {
        let recording = Recording::unpack();
        repeat_last(&recording, table);
        recording.execute(&format!("UPDATE {table}$ SET {change} WHERE id = 9000003"));
        let row = format!("row 9000003 of {table}");
        folder_with(&recording).assert_refused("in/a.db", &[&row, fault]);
    }
}

fn repeated_rows_keep_their_own_values() {
    let recording = Recording::unpack();
    // Some regions become calls, whose text is their name whatever counts their `extdata` has.
    recording.execute(
        "INSERT INTO rocpd_string$ (id, string) VALUES (8000000, 'HIP_RUNTIME_API');
         UPDATE rocpd_event$ SET category_id = 8000000 WHERE extdata LIKE '%current_device:#%';
         INSERT INTO rocpd_string$ (id, string) VALUES (8000001, 'call:#1@x:1');
         UPDATE rocpd_region$ SET name_id = 8000001 WHERE event_id IN (SELECT id FROM rocpd_event$ WHERE category_id = 8000000);
         INSERT INTO rocpd_info_pmc$ (id, nid, pid, name, symbol) SELECT 1, nid, id, 'WAVES', 'WAVES' FROM rocpd_info_process$;
         INSERT INTO rocpd_pmc_event$ (event_id, pmc_id, value) SELECT event_id, 1, id FROM rocpd_kernel_dispatch$",
    );
    let folder = folder_with(&recording);
    folder.output("export in/a.db --format rocpd -o b.db");
    let exported = Connection::open(folder.path("b.db")).unwrap();
    for columns in [
        "stack_id, parent_stack_id, tid, start, end, iif(category LIKE 'HIP%', name, extdata ->> 'message') FROM regions",
        "dispatch_id, stack_id, start, end, name, grid_x, workgroup_x, stream_id FROM kernels",
        "stack_id, start, end, name, size FROM memory_copies",
        "dispatch_id, value FROM counters_collection",
    ] {
        let sql = format!("SELECT {columns} ORDER BY 1, 2");
        let stored = rows(&recording.database(), &sql);
        assert!(stored.len() > 100, "{sql}");
        assert!(rows(&exported, &sql) == stored, "{sql}");
    }
}

fn inputs_are_never_changed() {
    let recording = Recording::unpack();
    let expected = essence(Analysis::of(&recording.file()));
    let check = |files: &[(&str, Vec<u8>)]| {
        let folder = Folder::new();
        files
            .iter()
            .for_each(|(name, bytes)| folder.write(name, bytes));
        assert!(essence(folder.analyze(".")) == expected);
        assert_eq!(folder.list("").len(), files.len());
        assert!(
            files
                .iter()
                .all(|(name, bytes)| fs::read(folder.path(name)).unwrap() == *bytes)
        );
    };
    let bytes = |ending: &str| fs::read(format!("{}{ending}", recording.file().display())).unwrap();
    check(&[("a.db", bytes(""))]);
    check(&[("a.db.gz", gzip(bytes("")))]);

    // Its writer died in a transaction that had reached the file.
    let database = recording.database();
    let suffix = table_suffix(&database);
    database
        .execute_batch(&format!(
            "PRAGMA cache_size = 1; BEGIN; UPDATE rocpd_event{suffix} SET extdata = '{{}}'"
        ))
        .unwrap();
    check(&[("a.db", bytes("")), ("a.db-journal", bytes("-journal"))]);
    database
        .execute_batch("ROLLBACK; PRAGMA journal_mode = WAL")
        .unwrap();
    check(&[("a.db", bytes(""))]);
    // Only the log has the right times.
    let shift = |sign| format!("UPDATE rocpd_kernel_dispatch{suffix} SET end = end {sign} 5;");
    database
        .execute_batch(&format!(
            "{} PRAGMA wal_checkpoint(TRUNCATE); {}",
            shift('+'),
            shift('-')
        ))
        .unwrap();
    check(&[("a.db", bytes("")), ("a.db-wal", bytes("-wal"))]);
}

fn bad_input_is_named() {
    let folder = Folder::new();
    folder.assert_refused("absent", &["No such file"]);
    folder.assert_refused(".", &["holds no rocpd database"]);
    Folder::with("in/a.db", "not SQLite, but long enough to have a header")
        .assert_refused("in", &["a.db", "not a database"]);

    for (sql, parts) in [
        (
            "DELETE FROM rocpd_info_thread$",
            [
                "row 44 of rocpd_region",
                "of rocpd_info_thread, which is missing",
            ],
        ),
        (
            "DELETE FROM rocpd_info_kernel_symbol$",
            [
                "row 4 of rocpd_kernel_dispatch",
                "of rocpd_info_kernel_symbol, which is missing",
            ],
        ),
        (
            "DELETE FROM rocpd_event$ WHERE id = (SELECT event_id FROM rocpd_kernel_dispatch$ WHERE id = 4)",
            [
                "row 4 of rocpd_kernel_dispatch",
                "of rocpd_event, which is missing",
            ],
        ),
        (
            "UPDATE rocpd_kernel_dispatch$ SET start = 'soon' WHERE id = 4",
            [
                "row 4 of rocpd_kernel_dispatch",
                "`start` is not a whole number",
            ],
        ),
        (
            "UPDATE rocpd_event$ SET extdata = '{'",
            ["row 44 of rocpd_region", "extdata is not valid"],
        ),
        (
            "UPDATE rocpd_event$ SET parent_stack_id = stack_id",
            ["the range with id", "is its own ancestor"],
        ),
        (
            "UPDATE rocpd_metadata$ SET value = '4' WHERE tag = 'schema_version'",
            ["version 4", "reads version 3"],
        ),
        (
            "UPDATE rocpd_metadata$ SET value = '2' WHERE tag = 'optrace.format'",
            ["format 2", "upgrade optrace"],
        ),
    ] {
        let recording = Recording::unpack();
        recording.execute(sql);
        folder_with(&recording).assert_refused("in/a.db", &parts);
    }
    let recording = Recording::unpack();
    let folder = folder_with(&recording);
    folder.take("in/copy.db", &recording.file());
    folder.assert_refused("in", &["would count twice"]);
    let bytes = fs::read(recording.file()).unwrap();
    Folder::with("a.db", &bytes[..bytes.len() / 2]).assert_refused("a.db", &["malformed"]);
}

/// AMD's database, whose five kernels have the ids 1 to 5, after `sql`.
fn amds(sql: &str) -> (Folder, Connection) {
    let folder = Folder::new();
    folder.take(
        "a.db",
        &shared_data().join("rocpd/gfx1250_pytorch_results.db"),
    );
    let database = Connection::open(folder.path("a.db")).unwrap();
    let suffix = table_suffix(&database);
    database
        .execute_batch(&format!(
            "PRAGMA foreign_keys = OFF; {}",
            sql.replace('$', &suffix)
        ))
        .unwrap();
    (folder, database)
}

fn markers_calls_and_counters_join_by_amds_rules() {
    // Kernel 1 has its range's id. Kernels 2 and 3 have those of calls, inside a range and outside.
    let (folder, database) = amds(
        r#"UPDATE rocpd_string$ SET string = string || ' ' WHERE string IN ('MARKER_CORE_RANGE_API', 'HIP_RUNTIME_API_EXT', 'roctxThreadRangeA', 'hipLaunchKernel');
        INSERT INTO rocpd_string$ (id, string) VALUES (9001, 'MARKER_CORE_RANGE_API'), (9002, 'HIP_RUNTIME_API_EXT'), (9003, 'roctxThreadRangeA'), (9004, 'hipLaunchKernel');
        INSERT INTO rocpd_event$ (id, category_id, stack_id, parent_stack_id, correlation_id, extdata) VALUES
            (101, 9001, 50, 0, 4, '{"message": "outer"}'), (102, 9001, 1, 50, 5, '{"message": "inner"}'), (103, 9002, 2, 50, 0, '{}'),
            (104, 9002, 3, 0, 0, '{}'), (105, 9001, 51, 0, 0, '{"message": "a mark"}');
        INSERT INTO rocpd_region$ (nid, pid, tid, start, end, name_id, event_id)
            SELECT nid, pid, tid, 10, 20, 9003 + (value > 102), value FROM rocpd_info_thread$, json_each('[101, 102, 103, 104]') WHERE tid = pid;
        INSERT INTO rocpd_track$ (id, nid, pid, tid, name_id) SELECT 1, nid, pid, id, 9001 FROM rocpd_info_thread$ WHERE tid = pid;
        INSERT INTO rocpd_sample$ (track_id, timestamp, event_id) VALUES (1, 15, 105);
        INSERT INTO rocpd_info_pmc$ (id, nid, pid, name, symbol) SELECT 9000, nid, id, 'WAVES', 'WAVES' FROM rocpd_info_process$;
        INSERT INTO rocpd_pmc_event$ (event_id, pmc_id, value) SELECT event_id, 9000, value FROM rocpd_kernel_dispatch$, json_each('[1, 2]');
        UPDATE rocpd_info_process$ SET environment = '{"SLURM_PROCID": "0", "RANK": "6", "TOKEN": "hush"}'"#,
    );
    let analysis = folder.analyze("a.db");
    assert_eq!(
        pick(
            &analysis.0["operators"],
            &["path", "kernels", "counters/WAVES"]
        ),
        json!([[["outer"], 2, 6.0], [["outer", "inner"], 1, 3.0]])
    );
    assert_eq!(
        analysis.ledger(&["kernels", "marks", "api_calls"]),
        json!([5, 1, 2])
    );
    assert_eq!(
        analysis.0["ledger"]["unattributed_by_reason"],
        json!({"outside_any_range": 1, "no_launch_record": 2})
    );
    assert_eq!(
        rows(&database, "SELECT sum(value) FROM counters_collection"),
        ["15.000000"]
    );
    assert_eq!(
        (
            &analysis.0["counters"]["WAVES"],
            &analysis.0["ranks"][0]["rank"]
        ),
        (&json!(15.0), &json!(6))
    );
    folder.output("export a.db --format rocpd -o b.db");
    assert!(
        !fs::read(folder.path("b.db"))
            .unwrap()
            .windows(4)
            .any(|bytes| bytes == b"hush")
    );
}

/// As `rocpd merge` leaves it: both sets of tables, whose ids collide.
fn a_merged_database_keeps_each_process_apart() {
    let (recording, (folder, database)) = (Recording::unpack(), amds(""));
    database
        .execute("ATTACH ? AS ours", [recording.file().to_str()])
        .unwrap();
    for table in rows(
        &database,
        "SELECT name FROM ours.sqlite_master WHERE type = 'table' AND name LIKE 'rocpd%'",
    ) {
        let sql = rows(
            &database,
            &format!("SELECT sql FROM ours.sqlite_master WHERE name = '{table}'"),
        )
        .remove(0);
        database
            .execute_batch(&format!(
                "{sql}; INSERT INTO main.{table} SELECT * FROM ours.{table}"
            ))
            .unwrap();
    }
    let (ours, merged) = (Analysis::of(&recording.file()), folder.analyze("a.db"));
    assert_eq!(
        merged.ledger(&["processes", "unattributed", "attributed"]),
        json!([2, 5, ours.0["ledger"]["kernels"]])
    );
    assert_eq!(merged.operators(), ours.operators());
    assert_has(&folder.output("analyze a.db --by rank"), "146104");
}
