//! The queries of `examples/parquet` must agree with `analyze`.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{golden, in_parts, with_counters};
use crate::analysis::export::inputs;
use crate::analysis::support::{Folder, pick};
use crate::profile::recorded::WITH_EXTRAS;
use crate::support::{PYTHON, Ran, assert_has, project, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Program(WITH_EXTRAS):
        duckdb_agrees_with_analyze,
        duckdb_finds_each_kernels_owner,
        duckdb_finds_each_kernels_layer,
        duckdb_takes_a_folders_name_as_it_is,
        the_queries_refuse_a_process_that_is_there_twice_or_none,
        duckdb_calls_a_process_partial_whose_part_is_gone,
        duckdb_reads_every_table_and_the_page_lists_its_columns,
        duckdb_lists_the_step_times_of_a_sampled_run,
        dask_agrees_with_analyze,
    ]
}

fn run_example(folder: &Folder, name: &str, input: &str, query: Option<PathBuf>) -> Ran {
    let program = project("examples/parquet").join(name);
    let words = [PYTHON.as_str().into(), program, input.into()];
    run(&duct::cmd(WITH_EXTRAS, words.into_iter().chain(query)).dir(folder.path("")))
}

fn json_rows(ran: &Ran) -> Value {
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    let rows = ran.stdout.lines().map(serde_json::from_str::<Value>);
    rows.map(Result::unwrap).collect()
}

/// The rows that a script prints for the export of `in`.
fn example(folder: &Folder, name: &str, query: Option<PathBuf>) -> Value {
    if !folder.path("out").exists() {
        folder.output("export in --format parquet -o out");
    }
    json_rows(&run_example(folder, name, "out", query))
}

fn query(folder: &Folder, name: &str) -> Value {
    example(
        folder,
        "query.py",
        Some(project("examples/parquet").join(name)),
    )
}

fn own_query(folder: &Folder, sql: &str) -> Value {
    folder.write("own.sql", sql);
    example(folder, "query.py", Some("own.sql".into()))
}

fn sorted(rows: Value) -> Vec<String> {
    let mut rows: Vec<_> = rows
        .as_array()
        .unwrap()
        .iter()
        .map(Value::to_string)
        .collect();
    assert!(!rows.is_empty());
    rows.sort();
    rows
}

fn duckdb_agrees_with_analyze() {
    let [_, ranks, _] = inputs();
    let report = ranks.analyze("in").0;
    assert_eq!(
        sorted(query(&ranks, "kernels.sql")),
        sorted(report["kernels"].clone())
    );
    let found = pick(
        &query(&ranks, "ranks.sql"),
        &["rank", "kernels", "kernel_ns", "partial"],
    );
    let fields = [
        "rank",
        "ledger/kernels",
        "ledger/kernel_ns",
        "ledger/partial",
    ];
    assert_eq!(sorted(found), sorted(pick(&report["ranks"], &fields)));

    // The host sets this job's pace.
    let steps = golden("slow-steps/launch_bound.db.gz");
    let second = &steps.analyze("in").0["steps"]["each"][1];
    let expected =
        json!([{"rank": null, "pid": second["pid"], "step": 1, "wall_ns": second["wall_ns"]}]);
    assert_eq!(query(&steps, "steps.sql"), expected);
}

fn duckdb_finds_each_kernels_owner() {
    // AMD's run has HIP calls between its ranges and its kernels.
    let [amds, ..] = inputs();
    let report = amds.analyze("in").0;
    let mut expected = std::collections::BTreeMap::<_, u64>::new();
    for row in report["operators"].as_array().unwrap() {
        for kernel in row["own_kernels"].as_array().unwrap() {
            let name = row["path"].as_array().unwrap().last().unwrap();
            *expected.entry(name.to_string()).or_default() += kernel["total_ns"].as_u64().unwrap();
        }
    }
    assert!(report["ledger"]["api_calls"].as_u64() > Some(0) && !expected.is_empty());
    let found = query(&amds, "operators.sql");
    let owned = found
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| !it["operator"].is_null());
    let owned = owned.map(|it| (it["operator"].to_string(), it["gpu_ns"].as_u64().unwrap()));
    assert_eq!(
        owned.collect::<std::collections::BTreeMap<_, _>>(),
        expected
    );
}

fn duckdb_finds_each_kernels_layer() {
    let folder = golden("slow-steps/healthy.db.gz");
    let (report, rows) = (folder.analyze("in").0, query(&folder, "operators.sql"));
    let layers = report["layers"].as_array().unwrap();
    assert!(layers.len() > 10);
    for layer in layers {
        let name = format!("{}.", layer["layer"].as_str().unwrap());
        let is_inside = |row: &&Value| {
            format!("{}.", row["layer"].as_str().unwrap_or("(no layer)")).starts_with(&name)
        };
        let inside = rows.as_array().unwrap().iter().filter(is_inside);
        let phases = ["input", "forward", "backward", "optimizer", "other"].map(|it| &layer[it]);
        let kernels = |row: &Value| row["kernels"].as_u64().unwrap();
        let expected: u64 = phases.into_iter().map(kernels).sum();
        assert_eq!(inside.map(kernels).sum::<u64>(), expected, "{name}");
    }
}

fn duckdb_takes_a_folders_name_as_it_is() {
    let folder = golden("slow-steps/healthy.db.gz");
    let expected = query(&folder, "kernels.sql");
    let (name, sql) = ("name=a[1]*", project("examples/parquet/kernels.sql"));
    fs::rename(folder.path("out"), folder.path(name)).unwrap();
    let ran = run_example(&folder, "query.py", name, Some(sql));
    assert_eq!(json_rows(&ran), expected);
}

fn the_queries_refuse_a_process_that_is_there_twice_or_none() {
    let folder = golden("slow-steps/healthy.db.gz");
    folder.output("export in --format parquet -o out/a");
    folder.output("export in --format parquet -o out/b");
    let sql = || Some(project("examples/parquet/kernels.sql"));
    for (name, input, query, why) in [
        ("query.py", "out", sql(), "are of one process"),
        ("kernels_by_rank.py", "out", None, "a process twice"),
        ("query.py", "nowhere", sql(), "holds no process.parquet"),
    ] {
        let ran = run_example(&folder, name, input, query);
        assert_eq!((ran.status, &*ran.stdout), (1, ""));
        assert_has(&ran.stderr, why);
    }
}

fn duckdb_calls_a_process_partial_whose_part_is_gone() {
    let (folder, second) = in_parts();
    let partial = || pick(&query(&folder, "ranks.sql"), &["partial"]);
    assert_eq!(partial(), json!([[false]]));
    second
        .iter()
        .for_each(|file| fs::remove_file(file).unwrap());
    assert_eq!(partial(), json!([[true]]));
}

fn duckdb_reads_every_table_and_the_page_lists_its_columns() {
    let folder = with_counters();
    let sql = "SELECT (SELECT count(*) FROM ranges WHERE kind = 'range') AS ranges, \
        (SELECT sum(duration) FROM copies) AS copy_ns, (SELECT count(*) FROM allocations) AS allocations, \
        (SELECT count(*) FROM memory) AS events, \
        (SELECT sum(value) FROM counters c JOIN kernels USING (process, dispatch) WHERE c.name = 'SQ_WAVES') AS waves";
    let report = folder.analyze("in").0;
    let total = |name: &str| report["ledger"][name].as_u64().unwrap();
    let expected = json!([{
        "ranges": total("ranges"), "copy_ns": total("copy_ns") + total("fill_ns"),
        "allocations": 0, "events": 0, "waves": report["counters"]["SQ_WAVES"].as_f64(),
    }]);
    assert_eq!(own_query(&folder, sql), expected);

    let page = fs::read_to_string(project("docs/parquet.md")).unwrap();
    let sql = "SELECT regexp_extract(parse_filename(file_name), '[a-z]+') AS stem, name \
        FROM parquet_schema(files('*')) WHERE type IS NOT NULL AND name <> 'process'";
    let columns = own_query(&folder, sql);
    assert!(columns.as_array().unwrap().len() > 80);
    for column in columns.as_array().unwrap() {
        let [table, name] = ["stem", "name"].map(|key| column[key].as_str().unwrap());
        let section = page
            .split("\n### ")
            .find(|it| it.lines().next().unwrap().contains(&format!("`{table}`")));
        assert!(
            section.unwrap().contains(&format!("`{name}`")),
            "{table}.{name}"
        );
    }
}

fn duckdb_lists_the_step_times_of_a_sampled_run() {
    let folder = Folder::new();
    let job = shell_words::join([PYTHON.as_str(), script("epochs.py").to_str().unwrap()]);
    folder.output(&format!("profile --every 5 --store parquet -o out {job}"));
    let walls = &folder.analyze("out").0["history"]["wall_ns"];
    let slowest = walls
        .as_array()
        .unwrap()
        .iter()
        .filter_map(Value::as_u64)
        .max();
    let rows = query(&folder, "step_times.sql");
    assert_eq!(
        pick(&rows, &["steps", "slowest_ns"]),
        json!([[12, slowest]])
    );
}

fn dask_agrees_with_analyze() {
    let [_, folder, _] = inputs();
    let of_rank = |rank: u64| {
        let mut kernels = folder.analyze(&format!("in --rank {rank}")).0["kernels"].take();
        let kernels = kernels.as_array_mut().unwrap();
        kernels
            .iter_mut()
            .for_each(|kernel| kernel["rank"] = rank.into());
        std::mem::take(kernels)
    };
    let expected = [of_rank(0), of_rank(1)].concat();
    assert_eq!(
        sorted(example(&folder, "kernels_by_rank.py", None)),
        sorted(expected.into())
    );
}
