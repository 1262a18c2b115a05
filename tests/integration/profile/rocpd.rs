//! Our databases against AMD's.

use std::fs;
use std::path::PathBuf;

use rusqlite::{Connection, OpenFlags};

use crate::coverage::recording::Recording;
use crate::support::{OPTRACE, Out, assert_has, rows, shared_data};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all =
        tests![Nothing: amds_two_queries_run_unchanged, converters_find_the_version_and_the_agents];
    all.extend(tests![SharedData: the_schema_is_amds_exactly, our_views_give_amds_rows]);
    all
}

fn amds_file() -> PathBuf {
    shared_data().join("rocpd/gfx1250_pytorch_results.db")
}

fn amds() -> Connection {
    Connection::open_with_flags(amds_file(), OpenFlags::SQLITE_OPEN_READ_ONLY).unwrap()
}

fn tag(connection: &Connection, tag: &str) -> String {
    rows(
        connection,
        &format!("SELECT value FROM rocpd_metadata WHERE tag = '{tag}'"),
    )
    .remove(0)
}

fn amds_two_queries_run_unchanged() {
    let out = Out::of("scopes.py", &[]);
    let counters = "SELECT agent_id AS GPU_ID, guid AS GUID, stack_id AS Correlation_Id, dispatch_id AS Dispatch_ID, pid AS PID, \
        grid_size AS Grid_Size, workgroup_size AS Workgroup_Size, lds_block_size AS LDS_Per_Workgroup, \
        scratch_size AS Scratch_Per_Workitem, vgpr_count AS Arch_VGPR, accum_vgpr_count AS Accum_VGPR, sgpr_count AS SGPR, \
        kernel_name AS Kernel_Name, start AS Start_Timestamp, end AS End_Timestamp, kernel_id AS Kernel_ID, \
        counter_name AS Counter_Name, value AS Counter_Value FROM counters_collection";
    let markers = "SELECT category AS Domain, json_extract(extdata, '$.message') AS Function, pid AS Process_Id, tid AS Thread_Id, \
        stack_id AS Correlation_Id, guid AS GUID, start AS Start_Timestamp, end AS End_Timestamp FROM regions ORDER BY start";
    let database = out.database();
    assert_eq!(rows(&database, counters), [""; 0]);
    let (pid, guid) = (
        rows(&database, "SELECT pid FROM processes").remove(0),
        tag(&database, "guid"),
    );
    assert_has(
        &rows(&database, markers)[1],
        &format!("MARKER_CORE_RANGE_API|op:#1@x:1|{pid}|{pid}|2|{guid}|"),
    );
}

fn converters_find_the_version_and_the_agents() {
    let (out, recording) = (Out::of("scopes.py", &[]), Recording::unpack());
    let export = recording.folder.path().join("export.db");
    duct::cmd!(
        OPTRACE,
        "export",
        recording.file(),
        "--format",
        "rocpd",
        "-o",
        &export
    )
    .stderr_null()
    .run()
    .unwrap();
    let agents = "SELECT type, extdata ->> 'type', extdata ->> 'node_id', extdata ->> 'logical_node_id', \
        extdata ->> 'logical_node_type_id', extdata ->> 'name', extdata ->> 'vendor_name' FROM rocpd_info_agent";
    let (host, gpu) = ("CPU|1|0|0|0|CPU|CPU", "GPU|2|1|1|0|NVIDIA H200|NVIDIA");
    for (database, expected) in [
        (out.database(), &[host][..]),
        (Connection::open(export).unwrap(), &[host, gpu]),
    ] {
        let version = ["", "_major", "_minor", "_patch"]
            .map(|part| tag(&database, &format!("schema_version{part}")));
        assert_eq!(version, ["3.0.0", "3", "0", "0"]);
        assert_eq!(rows(&database, agents), expected);
    }
}

fn the_schema_is_amds_exactly() {
    let describe = |database: &Connection| {
        let facts = [
            "SELECT type, name FROM sqlite_master",
            "SELECT m.name, c.* FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table'",
            "SELECT m.name, c.cid, c.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'view'",
            "SELECT m.name, k.'from', k.'table', k.'to', k.on_update, k.on_delete FROM sqlite_master m, pragma_foreign_key_list(m.name) k",
            "SELECT m.name, c.name FROM sqlite_master m, pragma_index_info(m.name) c",
            "SELECT name, length(sql) - length(replace(sql, 'CHECK', '')) FROM sqlite_master WHERE type = 'table'",
            "SELECT tag, value FROM rocpd_metadata WHERE tag NOT LIKE 'optrace.%' AND tag NOT LIKE 'schema_version%'",
            "SELECT fullkey, t.type FROM rocpd_info_agent, json_tree(extdata) t WHERE fullkey NOT LIKE '%]%'",
        ];
        let (uuid, guid) = (tag(database, "uuid"), tag(database, "guid"));
        let facts = facts.iter().flat_map(|sql| rows(database, sql));
        facts
            .map(|fact| fact.replace(&uuid, "").replace(&guid, ""))
            .collect::<std::collections::BTreeSet<_>>()
    };
    let (ours, theirs) = (
        describe(&Out::of("scopes.py", &[]).database()),
        describe(&amds()),
    );
    assert_eq!(
        ours.symmetric_difference(&theirs).collect::<Vec<_>>(),
        [""; 0]
    );
    assert!(theirs.len() > 500);
}

/// Runs both sets of views over the same rows: AMD's, and a GPU recording of ours.
fn our_views_give_amds_rows() {
    let views = "FROM sqlite_master WHERE type = 'view' AND name NOT LIKE 'rocpd_%'";
    let (fresh, recording) = (Out::of("scopes.py", &[]), Recording::unpack());
    let copy = recording.folder.path().join("amd");
    fs::write(&copy, fs::read(amds_file()).unwrap()).unwrap();
    for data in [Connection::open(copy).unwrap(), recording.database()] {
        let [ours, theirs] = [fresh.database(), amds()].map(|source| {
            let names = rows(&source, &format!("SELECT name {views} ORDER BY name"));
            names
                .iter()
                .for_each(|name| data.execute_batch(&format!("DROP VIEW `{name}`")).unwrap());
            rows(&source, &format!("SELECT sql {views}"))
                .iter()
                .for_each(|sql| data.execute_batch(sql).unwrap());
            let content = |name: &String| rows(&data, &format!("SELECT '{name}', * FROM `{name}`"));
            names
                .iter()
                .flat_map(content)
                .collect::<std::collections::BTreeSet<_>>()
        });
        assert_eq!(
            ours.symmetric_difference(&theirs)
                .take(4)
                .collect::<Vec<_>>(),
            [""; 0]
        );
        assert!(theirs.len() > 100);
    }
}
