//! `export --format parquet`, and reading it back.

mod damage;
mod queries;

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::export::inputs;
use super::fixtures::training;
use super::support::{Folder, assert_same, essence};
use crate::profile::recorded::{profile, python, quietly};
use crate::support::{Analysis, Out, assert_has, project, rows, shared_data};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let own = tests![Nothing:
        recordings_come_back_row_for_row,
        other_formats_and_awkward_records_come_back,
        counters_units_and_roofs_come_back,
        the_records_of_memory_come_back,
        every_command_reads_it,
        a_long_trace_is_in_parts_that_stand_alone,
        the_first_version_is_still_read,
    ];
    let shared = tests![SharedData: other_peoples_traces_come_back];
    [own, shared, damage::all(), queries::all()]
        .into_iter()
        .flatten()
        .collect()
}

fn golden(name: &str) -> Folder {
    Folder::with("in", fs::read(project("golden").join(name)).unwrap())
}

/// The folder of the first process in `out`.
fn first_process(folder: &Folder) -> String {
    format!("out/{}", folder.list("out")[0])
}

/// Every row of every table.
pub fn dump(file: &Path) -> Value {
    let database = rusqlite::Connection::open(file).unwrap();
    let tables = rows(
        &database,
        "SELECT name FROM sqlite_master WHERE type = 'table'",
    );
    let all = |table: String| {
        let rows = rows(&database, &format!("SELECT * FROM `{table}`"));
        (table, rows)
    };
    tables.into_iter().map(all).collect()
}

/// Exports `in` to `out`. That must give the database that `in` gives, and so the same analysis.
#[track_caller]
fn assert_lossless(folder: &Folder, flags: &str) {
    folder.output(&format!("export in --format parquet -o out {flags}"));
    folder.output(&format!("export in --format rocpd -o direct.db {flags}"));
    folder.output("export out --format rocpd -o back.db");
    let [mut direct, mut back] = ["direct.db", "back.db"].map(|name| dump(&folder.path(name)));
    // Other formats mix the kinds of work, which reading a database puts in order.
    if direct != back {
        [direct, back] = ["direct.db", "back.db"].map(|name| {
            folder.output(&format!("export {name} --format rocpd -o again.db"));
            dump(&folder.path("again.db"))
        });
    }
    assert_same(&back, &direct, "the database");
    let [found, expected] = ["out", "in"].map(|name| essence(folder.analyze(name)));
    assert_same(&found, &expected, "the analysis");
}

fn recordings_come_back_row_for_row() {
    for name in [
        "cuda/attempts/0001/profile/results.db.gz",
        "scenarios/attempts/0001/profile/results.db.gz",
        "slow-steps/compile.db.gz",
        "slow-steps/copy.db.gz",
        "database-0.1.0.db.gz",
    ] {
        let folder = golden(name);
        assert_lossless(&folder, "");
        let [direct, back] = ["direct.db", "back.db"].map(|it| fs::read(folder.path(it)).unwrap());
        assert!(direct == back, "{name}");
    }
}

fn other_formats_and_awkward_records_come_back() {
    let [amds, awkward, _] = inputs();
    assert_lossless(&amds, "--kernel-rename");
    assert_lossless(&awkward, "");
    assert_eq!(awkward.list("out").len(), 2);
    let ledger = awkward
        .analyze("out")
        .ledger(&["dropped", "partial", "reversed"]);
    assert_eq!(ledger, json!([3, true, 1]));

    // No database can hold this time.
    let late = "Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\n\
        k,1,18446744073709551610,18446744073709551615\n";
    let folder = Folder::with("in", late);
    folder.output("export in --format parquet -o out");
    assert_eq!(folder.analyze("out").ledger(&["kernel_ns"]), json!([5]));
}

/// A GPU's recording with counters, one of which has a unit, and with roofs beside it.
fn with_counters() -> Folder {
    let folder = golden("slow-steps/copy.db.gz");
    folder.output("export in --format rocpd -o plain.db");
    let database = rusqlite::Connection::open(folder.path("plain.db")).unwrap();
    let sql = "INSERT INTO rocpd_info_pmc$ (id, nid, pid, name, symbol, units) \
            SELECT column1, nid, pid, column2, column2, column3 FROM rocpd_info_process$, \
            (VALUES (1, 'dram__bytes.sum', 'byte'), (2, 'SQ_WAVES', ''));
        INSERT INTO rocpd_pmc_event$ (event_id, pmc_id, value) \
            SELECT event_id, pmc.id, event_id * pmc.id / 8.0 \
            FROM rocpd_kernel_dispatch$, rocpd_info_pmc$ pmc ORDER BY event_id";
    let suffix = super::support::table_suffix(&database);
    database.execute_batch(&sql.replace('$', &suffix)).unwrap();
    let gpu = rows(
        &database,
        "SELECT product_name FROM rocpd_info_agent WHERE type = 'GPU'",
    );
    let roofs = json!({"device": gpu[0], "is_gpu": true, "bytes_per_second": 4e12, "flops_per_second": {"float32": 5e13}});
    let counted = Folder::with("in/gpu.roofs.json", roofs.to_string());
    counted.take("in/results.db", &folder.path("plain.db"));
    counted
}

fn counters_units_and_roofs_come_back() {
    let folder = with_counters();
    assert_lossless(&folder, "");
    let report = folder.analyze("out").0;
    assert_eq!(report["counters"].as_object().unwrap().len(), 2);
    assert_eq!(report["roofline"]["roofs"][0]["bytes_per_second"], 4e12);
    assert_has(&dump(&folder.path("back.db")).to_string(), "|byte|");
}

fn the_records_of_memory_come_back() {
    let (out, folder) = (Out::new(), Folder::new());
    quietly(&profile(
        &out,
        &["--memory", "--shapes"],
        python("memory.py", &["cpu", "well"]),
    ));
    folder.take("in", &out.files()[0]);
    assert_lossless(&folder, "");
    assert!(folder.analyze("out").0["memory"]["peak_bytes"].as_u64() > Some(1 << 20));
    let ran = folder.run("export in --format parquet -o again");
    assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
}

fn other_peoples_traces_come_back() {
    for name in [
        "rocpd/gfx1250_pytorch_results.db",
        "csv/gemm_counter_collection.csv",
        "../traces/hta_alexnet_2023.json.gz",
        "../traces/hta_cupti_range_profiler.json.gz",
        "../traces/tl_vllm_decode_full.json.gz",
    ] {
        assert_lossless(
            &Folder::with("in", fs::read(shared_data().join(name)).unwrap()),
            "",
        );
    }
}

fn every_command_reads_it() {
    let folder = Folder::with("in", training(4000).json());
    folder.output("export in --format parquet -o out");
    for words in ["summary PATH -o stdout", "export PATH --format folded -o -"] {
        let [found, expected] = ["out", "in"].map(|it| folder.output(&words.replace("PATH", it)));
        assert!(found == expected && !found.is_empty(), "{words}");
    }
    assert_eq!(folder.json("diff in out")["step"]["delta_ns"], 0);

    let (process, whole) = (first_process(&folder), essence(folder.analyze("in")));
    let files = folder
        .list(&process)
        .into_iter()
        .map(|it| format!("{process}/{it}"));
    let all = files.collect::<Vec<_>>().join(" ");
    for paths in [&*process, &format!("{process}/process.parquet"), &all, "."] {
        assert_same(&essence(folder.analyze(paths)), &whole, paths);
    }
    let ran = folder.run("export in --format parquet -o out");
    assert_has(&ran.stderr, "the folder is not empty");
}

/// Each kernel has a name of its own, which is so long that a part is soon full.
fn in_parts() -> (Folder, Vec<PathBuf>) {
    let long = "k".repeat(200_000);
    let row = |n: u64| format!("{long}{n},{n},{},{}\n", n * 1000, n * 1000 + n);
    let header = "Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\n".to_owned();
    let folder = Folder::with("in", header + &(1..=100).map(row).collect::<String>());
    folder.output("export in --format parquet -o out");
    let process = folder.path(&first_process(&folder));
    let second = ["configs", "kernels"].map(|it| process.join(format!("{it}-000002.parquet")));
    (folder, second.into())
}

fn a_long_trace_is_in_parts_that_stand_alone() {
    let (folder, second) = in_parts();
    let totals = || {
        folder.output("export out --format rocpd -o back.db");
        let database = rusqlite::Connection::open(folder.path("back.db")).unwrap();
        let sql =
            "SELECT count(*), sum(duration), sum(duration = ltrim(name, 'k') + 0) FROM kernels";
        let problems = "SELECT value FROM rocpd_metadata WHERE tag = 'optrace.problem'";
        [rows(&database, sql), rows(&database, problems)].concat()
    };
    assert_eq!(totals(), ["100|5050|100"]);
    let process = first_process(&folder);
    for name in folder.list(&process) {
        if name.ends_with("-000001.parquet") {
            fs::remove_file(folder.path(&process).join(name)).unwrap();
        }
    }
    assert!(second.iter().all(|file| file.exists()));
    let problem = "it lacks 1 of its 2 parts, starting with part 1";
    assert_eq!(totals(), ["16|1480|16", problem]);
}

/// It is two steps on an H200, with a counter, an allocation and two records of memory added.
fn the_first_version_is_still_read() {
    let analysis = Analysis::of(&project("golden/parquet-1"));
    let host = analysis.ledger(&["ranges", "api_calls", "host_ns", "partial"]);
    assert_eq!(host, json!([556, 4, 93_796_191, false]));
    let gpu = analysis.ledger(&["attributed", "kernel_ns", "copies", "fills", "allocations"]);
    assert_eq!(gpu, json!([244, 49_324_753, 2, 98, 1]));
    assert_eq!(analysis.0["counters"]["dram__bytes.sum"], 7_741_632.0);
    assert_eq!(analysis.0["memory"]["peak_bytes"], 4096);
    assert_eq!(analysis.0["steps"]["median_ns"], 42_964_870);
}
