//! `optrace export`, checked by other people's readers and by reading it back.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::fixtures::{ODD_NAME, Recorder, document, training, transpose};
use super::support::{Folder, assert_same, essence};
use crate::coverage::recording::Recording;
use crate::support::{PYTHON, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        what_is_read_back_gives_the_same_analysis,
        some_steps_beside_their_original_count_once,
        folded_stacks_make_a_flame_graph,
        formulas_stay_text,
        an_export_in_a_later_format_is_refused,
        a_failed_export_leaves_nothing,
        files_go_where_they_are_told,
    ];
    all.extend(tests![Program("node"): outside_readers_agree_on_every_format]);
    all.extend(tests![Program("otf2-print"): otf2s_own_tool_reads_many_chunks]);
    all
}

/// The folder with the packages of `tests/readers/requirements.txt`, which are installed once.
static READERS: LazyLock<PathBuf> = LazyLock::new(|| {
    let (list, folder) = (
        project("tests/readers/requirements.txt"),
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("readers"),
    );
    let lock = fs::File::create(folder.with_extension("lock")).unwrap();
    lock.lock().unwrap();
    let (wanted, stamp) = (
        fs::read_to_string(&list).unwrap() + &PYTHON,
        folder.join("installed"),
    );
    if fs::read_to_string(&stamp).ok().as_ref() != Some(&wanted) {
        let ran = run(&duct::cmd!(
            &*PYTHON,
            "-m",
            "pip",
            "install",
            "--upgrade",
            "--target",
            &folder,
            "-r",
            list
        ));
        assert_eq!(ran.status, 0, "{ran:#?}");
        fs::write(stamp, wanted).unwrap();
    }
    folder
});

/// Two ranks with one pid, one of them partial, with a reversed kernel and ranges that partly overlap.
fn awkward() -> String {
    let mut processes = [training(4000).process(100), training(9000).process(100)];
    for (rank, process) in processes.iter_mut().enumerate() {
        let facts = json!({"pid": 100, "rank": rank, "run": "r", "dropped": rank * 3, "problems": vec!["killed"; rank]});
        process["metadata"]["optrace"] = json!({"format": 1, "process": facts});
    }
    let records = &mut processes[1]["buffer_records"];
    records["kernel_dispatch"][0]["end_timestamp"] = json!(5);
    records["kernel_dispatch"][2]["start_timestamp"] = json!(
        records["kernel_dispatch"][1]["end_timestamp"]
            .as_u64()
            .unwrap()
            - 9
    );
    records["marker_api"][7]["optrace"] = json!({"unfinished": true, "autotuning": true});
    document(&processes)
}

/// Each as `in`: AMD's validation run, the awkward trace, and a GPU recording of ours.
pub fn inputs() -> [Folder; 3] {
    [
        transpose().json().into(),
        awkward().into(),
        fs::read(Recording::unpack().file()).unwrap(),
    ]
    .map(|bytes: Vec<u8>| Folder::with("in", bytes))
}

fn outside_readers_agree_on_every_format() {
    for folder in inputs() {
        for format in ["csv", "json", "rocpd", "perfetto", "otf2"] {
            folder.output(&format!("export in --format {format} -o {format}/"));
        }
        let ran = run(&duct::cmd!(
            &*PYTHON,
            project("tests/readers/compare.py"),
            folder.path("")
        )
        .env("PYTHONPATH", &*READERS));
        let seen: Value =
            serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{}", ran.stderr));
        let ledger = &folder.analyze("in").0["ledger"];
        let sum = |fields: &[&str]| {
            fields
                .iter()
                .map(|field| {
                    ledger
                        .pointer(&format!("/{field}"))
                        .unwrap()
                        .as_u64()
                        .unwrap()
                })
                .sum::<u64>()
        };
        assert_eq!(
            seen,
            json!({
                "kernels": sum(&["kernels"]),
                "kernel_ns": sum(&["kernel_ns"]),
                "markers": sum(&["ranges", "marks"]),
                "calls": sum(&["api_calls"]),
                "copies": sum(&["copies", "fills"]),
                "allocations": sum(&["allocations"]),
                "kernels_with_a_flow": sum(&["attributed"]),
            })
        );
    }
}

fn what_is_read_back_gives_the_same_analysis() {
    for folder in inputs() {
        let expected = essence(folder.analyze("in"));
        // Each is made from the one before.
        for [from, format] in [
            ["in", "csv"],
            ["csv", "json"],
            ["json", "rocpd"],
            ["rocpd", "analysis-db"],
        ] {
            folder.output(&format!("export {from} --format {format} -o {format}"));
            assert_same(&essence(folder.analyze(format)), &expected, format);
        }
        // rocprof-compute's pair has only ranges and kernels.
        let pair = folder.analyze("csv/ml_api_trace_optrace_marker_api_trace.csv csv/ml_api_trace_optrace_counter_collection.csv");
        let by_path = |operators: &Value| -> std::collections::BTreeSet<_> {
            let rows = super::support::pick(operators, &["path", "calls", "gpu_ns", "counters"]);
            rows.as_array()
                .unwrap()
                .iter()
                .map(Value::to_string)
                .collect()
        };
        assert!(by_path(&pair.0["operators"]) == by_path(&expected["operators"]));
        assert_eq!(
            pair.0["ledger"]["unattributed_by_reason"],
            expected["ledger"]["unattributed_by_reason"]
        );
    }
}

fn some_steps_beside_their_original_count_once() {
    let mut run = Recorder::new();
    for _ in 0..6 {
        run.range("round", |run| _ = run.range("work", |run| run.wait(1000)));
    }
    let figures = ["processes", "ranges"];
    let some = |steps: &str, format: &str, to: &str| {
        format!("export in/all.json --step round --steps {steps} --format {format} -o {to}/")
    };
    for format in ["json", "csv", "analysis-db"] {
        let folder = Folder::with("in/all.json", run.json());
        folder.output(&some("3", format, "in/some"));
        assert_eq!(folder.analyze("in").ledger(&figures), json!([1, 12]));
    }
    let folder = Folder::with("in/all.json", run.json());
    folder.output(&some("1-3", "json", "two/early"));
    folder.output(&some("3-5", "json", "two/late"));
    let overlapping = folder.analyze("two");
    assert_eq!(overlapping.ledger(&figures), json!([1, 6]));
    assert_has(
        &overlapping.0["ledger"]["warnings"].to_string(),
        "has other records",
    );
}

fn folded_stacks_make_a_flame_graph() {
    let mut on_cpu = Recorder::new();
    on_cpu.range("# part 1", |run| {
        _ = run.range("part 2", |run| run.wait(100))
    });
    let on_cpu = Folder::with("in", on_cpu.json());
    assert_eq!(
        on_cpu.output("export in --format folded -o -"),
        "#_part_1 20\n#_part_1;part_2 110\n"
    );
    for folder in inputs().iter().chain([&on_cpu]) {
        let (stacks, mut picture) = (folder.output("export in --format folded -o -"), Vec::new());
        inferno::flamegraph::from_lines(&mut Default::default(), stacks.lines(), &mut picture)
            .unwrap();
        let analysis = folder.analyze("in");
        let fields: &[&str] = if analysis.0["ledger"]["kernels"] == 0 {
            &["host_ns"]
        } else {
            &["kernel_ns", "copy_ns", "fill_ns"]
        };
        let total: u64 = analysis
            .ledger(fields)
            .as_array()
            .unwrap()
            .iter()
            .map(|ns| ns.as_u64().unwrap())
            .sum();
        assert!(
            String::from_utf8(picture)
                .unwrap()
                .contains(&format!("total_samples=\"{total}\""))
        );
    }
}

fn an_export_in_a_later_format_is_refused() {
    let folder = Folder::with("in", training(4000).json());
    for (format, file, now, later) in [
        ("json", "json", r#""format":1"#, r#""format":2"#),
        (
            "csv",
            "csv/100_optrace_notes.csv",
            r#""format",0,1"#,
            r#""format",0,2"#,
        ),
    ] {
        folder.output(&format!("export in --format {format} -o {format}"));
        folder.write(file, folder.read(file).replace(now, later));
        folder.assert_refused(format, &["format 2; upgrade optrace"]);
    }
}

fn formulas_stay_text() {
    let folder = Folder::with("in", training(4000).json());
    folder.output("export in --format csv -o out");
    assert!(
        folder
            .column("out/100_marker_api_trace.csv", "Function")
            .contains(&format!("'{ODD_NAME}"))
    );
    let mut files = folder.list("out");
    assert_eq!(
        files,
        [
            "100_kernel_trace.csv",
            "100_marker_api_trace.csv",
            "100_memory_copy_trace.csv",
            "100_optrace_notes.csv",
            "ml_api_trace",
            "ml_api_trace_optrace_counter_collection.csv",
            "ml_api_trace_optrace_marker_api_trace.csv"
        ]
    );
    files[4] += "/consolidated.csv";
    for row in files
        .iter()
        .flat_map(|file| folder.rows(&format!("out/{file}")))
    {
        assert!(
            row.values()
                .all(|cell| !cell.starts_with(['=', '+', '-', '@'])),
            "{row:?}"
        );
    }
}

fn a_failed_export_leaves_nothing() {
    let folder = Folder::with("in/trace.json", training(4000).json());
    folder.write("old.json", "old");
    folder.write("bad.json", "{\"traceEvents\": [");
    folder.write(
        "bad.csv",
        "Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\nk,1,1,18446744073709551615\n",
    );
    folder.write("used/100_kernel_trace.csv", "old");
    for (words, why) in [
        ("bad.json --format json -o old.json", "cut short"),
        ("bad.json --format csv -o new", "cut short"),
        ("bad.csv --format rocpd -o new", "cannot hold the time"),
        (
            "bad.csv --format analysis-db -o new",
            "cannot hold the time",
        ),
        ("in --format json --flat -o new", "only with --format csv"),
        ("in --format csv -o used", "the folder is not empty"),
        ("in --format otf2 -o used.otf2", "is in the way"),
        (
            "in --format json -o in/trace.json",
            "would replace its input",
        ),
        (
            "in/trace.json --format rocpd -o in/../in/trace.json",
            "would replace its input",
        ),
        ("in --format json -o /dev/full", "No space left"),
        ("in --format marker-csv -o new", "copies one CSV file"),
    ] {
        let ran = folder.run(&format!("export {words}"));
        assert_eq!(ran.status, 1, "{words}");
        assert_has(&ran.stderr, why);
        assert_eq!(
            (
                folder.list(""),
                folder.list("in"),
                folder.list("used").len()
            ),
            (
                vec![
                    "bad.csv".into(),
                    "bad.json".into(),
                    "in".into(),
                    "old.json".into(),
                    "used".into()
                ],
                vec!["trace.json".into()],
                1
            ),
            "{words}"
        );
        assert_eq!(
            (folder.read("old.json"), folder.read("in/trace.json")),
            ("old".into(), training(4000).json())
        );
    }
}

fn files_go_where_they_are_told() {
    let folder = Folder::with("in", awkward());
    folder.write("out/old.db", "old");
    let ran = folder.run("export in --format rocpd -o out/old.db");
    assert_has(&ran.stderr, "warning: in: 3 records dropped");
    for words in ["json -o out", "otf2 -o out/a.otf2", "perfetto -o out/new/"] {
        folder.output(&format!("export in --format {words}"));
    }
    assert_eq!(
        folder.list("out"),
        [
            "a",
            "a.def",
            "a.otf2",
            "new",
            "old.db",
            "trace_results.json"
        ]
    );
    assert_eq!(folder.list("out/new"), ["trace_results.pftrace"]);
    assert_eq!(
        folder.analyze("out/old.db").ledger(&["processes"]),
        json!([2])
    );
}

fn otf2s_own_tool_reads_many_chunks() {
    let kernels: String = (1..=60_000_u64)
        .map(|n| {
            format!(
                "k{},{n},{},{}\n",
                "x".repeat((n % 300) as usize),
                n * 10,
                n * 10 + 7
            )
        })
        .collect();
    let folder = Folder::with(
        "in",
        format!("Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\n{kernels}"),
    );
    folder.output("export in --format otf2 -o out");
    assert!(
        fs::metadata(folder.path("out/trace_results/0.evt"))
            .unwrap()
            .len()
            > 1 << 20
    );
    let ran = run(&duct::cmd!(
        "otf2-print",
        "--warnings-as-errors",
        folder.path("out/trace_results.otf2")
    ));
    assert_eq!((ran.status, &*ran.stderr), (0, ""));
    let count = |event| {
        ran.stdout
            .lines()
            .filter(|line| line.starts_with(event))
            .count()
    };
    assert_eq!([count("ENTER"), count("LEAVE")], [60_000; 2]);
}
