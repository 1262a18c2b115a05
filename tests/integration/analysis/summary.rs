//! `optrace summary` and the JSON export, against all that AMD's validation of rocprofv3 expects.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::fixtures::{Recorder, transpose};
use super::support::{Folder, pick, table_suffix, tables};
use crate::coverage::recording::Recording;
use crate::support::{assert_has, rows};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        amds_run_gives_amds_numbers,
        a_gpu_recording_of_ours_behaves_alike,
        printed_names_are_short_and_lose_no_call,
        cells_follow_the_unit,
        a_mark_stays_on_the_stack_of_names,
        a_stored_rename_survives,
    ]
}

const FLAGS: &str = "--kernel-rename -S -D --summary-output-file summary --summary-groups 'KERNEL_DISPATCH|MEMORY_COPY' '.*_API'";

/// An export with [`FLAGS`].
struct Validated {
    process: Value,
    /// By title.
    tables: Vec<(String, Vec<Vec<String>>)>,
}

impl Validated {
    /// Checks what holds for any run.
    fn of(folder: &Folder) -> Self {
        folder.output(&format!(
            "export in --format json -o out_results.json {FLAGS}"
        ));
        let root: Value = serde_json::from_str(&folder.read("out_results.json")).unwrap();
        assert_eq!(
            (
                root.as_object().unwrap().len(),
                root["rocprofiler-sdk-tool"].as_array().unwrap().len()
            ),
            (1, 1)
        );
        let this = Self {
            process: root["rocprofiler-sdk-tool"][0].clone(),
            tables: tables(&folder.read("out_summary.txt")),
        };
        let config = json!([this.process["metadata"]["config"]]);
        assert_eq!(
            pick(
                &config,
                &[
                    "summary",
                    "summary_per_domain",
                    "summary_unit",
                    "summary_file",
                    "summary_groups",
                    "kernel_rename"
                ]
            ),
            json!([[
                true,
                true,
                "nsec",
                "summary",
                ["KERNEL_DISPATCH|MEMORY_COPY", ".*_API"],
                true
            ]])
        );
        let (renames, markers) = (
            map(&this.process["strings"]["correlation_id"]["external"]),
            map(&this.process["strings"]["marker_api"]),
        );
        for dispatch in this.records("kernel_dispatch") {
            assert_eq!(
                this.names(dispatch),
                ("KERNEL_DISPATCH", "KERNEL_DISPATCH_COMPLETE")
            );
            let ids = [
                "correlation_id/internal",
                "correlation_id/external",
                "dispatch_info/agent_id/handle",
                "dispatch_info/queue_id/handle",
                "dispatch_info/kernel_id",
            ];
            let ids = pick(&json!([dispatch]), &ids).as_array().unwrap()[0].clone();
            assert!(
                ids.as_array()
                    .unwrap()
                    .iter()
                    .all(|id| id.as_u64() > Some(0)),
                "{dispatch}"
            );
            let name = &this.process["kernel_symbols"][ids[4].as_u64().unwrap() as usize]["formatted_kernel_name"];
            assert!(name.is_string() && !markers.values().any(|marker| marker == name));
            assert_eq!(renames[&ids[1].to_string()], markers[&ids[1].to_string()]);
        }
        let agents = pick(&this.process["agents"], &["id"]);
        for copy in this.records("memory_copy") {
            assert_eq!(this.names(copy).0, "MEMORY_COPY");
            assert!(
                ["src_agent_id", "dst_agent_id"]
                    .iter()
                    .all(|end| agents.as_array().unwrap().contains(&json!([copy[end]])))
            );
            assert!(copy["correlation_id"]["internal"].as_u64() > Some(0));
        }
        for (domain, records) in this.process["buffer_records"].as_object().unwrap() {
            let records = records.as_array().unwrap();
            assert!(records.iter().all(
                |record| record["start_timestamp"].as_u64() <= record["end_timestamp"].as_u64()
            ));
            let listed = this.process["summary"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|entry| entry["domain"] == domain.to_uppercase());
            let counts: Vec<_> = listed
                .map(|entry| entry["stats"]["count"].clone())
                .collect();
            assert_eq!(
                counts,
                Vec::from_iter((!records.is_empty()).then(|| json!(records.len()))),
                "{domain}"
            );
        }
        assert!(
            this.tables
                .iter()
                .flat_map(|(_, rows)| rows)
                .all(|row| row.len() == 9)
        );
        let printed = folder.output(&format!(
            "summary in --full-names {}",
            FLAGS.replace("file summary", "file stdout")
        ));
        assert!(printed == folder.read("out_summary.txt"));
        this
    }

    fn records(&self, array: &str) -> &[Value] {
        self.process["buffer_records"][array].as_array().unwrap()
    }

    /// Of its kind and its operation.
    fn names(&self, record: &Value) -> (&str, &str) {
        let kind =
            &self.process["strings"]["buffer_records"][record["kind"].as_u64().unwrap() as usize];
        (
            kind["kind"].as_str().unwrap(),
            kind["operations"][record["operation"].as_u64().unwrap() as usize]
                .as_str()
                .unwrap(),
        )
    }

    fn counts(&self, domain: &str) -> Value {
        let entry = self.process["summary"]
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry["domain"] == domain)
            .unwrap();
        map(&entry["stats"]["operations"])
            .into_iter()
            .map(|(name, stats)| (name, stats["count"].clone()))
            .collect()
    }

    fn sizes(&self) -> Vec<(&str, usize)> {
        self.tables
            .iter()
            .map(|(title, rows)| (title.trim_end_matches("SUMMARY:").trim(), rows.len()))
            .collect()
    }
}

fn map(entries: &Value) -> BTreeMap<String, Value> {
    let key = |key: &Value| key.as_str().map_or(key.to_string(), str::to_owned);
    entries
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| (key(&entry["key"]), entry["value"].clone()))
        .collect()
}

fn amds_run_gives_amds_numbers() {
    let folder = Folder::with("in", transpose().json());
    let run = Validated::of(&folder);
    assert_eq!(
        run.process["metadata"]["command"],
        json!(["/opt/bin/transpose", "2", "500", "10"])
    );
    assert!(
        run.records("hip_api")
            .iter()
            .all(|call| run.names(call).0 == "HIP_RUNTIME_API_EXT")
    );
    assert!((2130..=2165).contains(&run.records("hip_api").len()));
    for function in [
        "hipMallocAsync",
        "hipMemcpyAsync",
        "hipMemsetAsync",
        "hipFreeAsync",
        "hipLaunchKernel",
    ] {
        assert!(
            run.records("hip_api")
                .iter()
                .any(|call| run.names(call).1 == function)
        );
    }
    let [begin_0, begin_1, end_0, end_1] = [(0, "begin"), (1, "begin"), (0, "end"), (1, "end")]
        .map(|(thread, what)| format!("run/rank-0/thread-{thread}/device-0/{what}"));
    assert_eq!(
        run.counts("KERNEL_DISPATCH"),
        json!({"run/iteration": 1000, &begin_0: 2, &begin_1: 2})
    );
    assert_eq!(
        run.counts("MARKER_API"),
        json!({"run": 2, "run/iteration": 1000, "run/iteration/sync": 100, begin_0: 1, begin_1: 1, end_0: 1, end_1: 1})
    );
    assert_eq!(
        run.counts("MEMORY_COPY"),
        json!({"MEMORY_COPY_HOST_TO_DEVICE": 2, "MEMORY_COPY_DEVICE_TO_HOST": 2})
    );
    assert_eq!(
        run.counts("MEMORY_ALLOCATION"),
        json!({"MEMORY_ALLOCATION_ALLOCATE": 8, "MEMORY_ALLOCATION_FREE": 8})
    );
    assert_eq!(
        run.sizes(),
        [
            ("HIP_API", 14),
            ("MARKER_API", 7),
            ("KERNEL_DISPATCH", 3),
            ("MEMORY_COPY", 2),
            ("MEMORY_ALLOCATION", 2),
            ("KERNEL_DISPATCH + MEMORY_COPY", 5),
            ("HIP_API + MARKER_API", 21),
            ("", 25)
        ]
    );
    let merged = run.tables[7]
        .1
        .iter()
        .find(|row| row[0] == "run/iteration")
        .unwrap();
    assert_eq!(merged[1..3], ["MARKER_API", "2000"]);
    assert_eq!(tables(&folder.output("summary in"))[0].1.len(), 27);

    // The names come out the same from CSV, which has no parent ids.
    folder.output("export in --format csv -o csv");
    assert_eq!(
        folder.output("summary csv -D --kernel-rename"),
        folder.output("summary in -D --kernel-rename")
    );
    folder.output("export in --format csv -o renamed --kernel-rename");
    assert_eq!(
        folder.column("renamed/100_kernel_trace.csv", "Kernel_Name")[2],
        "run/iteration"
    );
}

fn a_gpu_recording_of_ours_behaves_alike() {
    let (recording, folder) = (Recording::unpack(), Folder::new());
    folder.take("in", &recording.file());
    let (run, database) = (Validated::of(&folder), recording.database());
    let counted = |sql: &str| -> Value {
        let pair = |row: &String| {
            row.rsplit_once('|')
                .map(|(name, count)| (name.to_owned(), json!(count.parse::<u64>().unwrap())))
                .unwrap()
        };
        rows(&database, &format!("{sql} GROUP BY 1"))
            .iter()
            .map(pair)
            .collect()
    };
    let kernels = counted(
        "SELECT r.extdata ->> 'message', count(*) FROM kernels k JOIN regions r ON r.stack_id = k.stack_id",
    );
    let markers = counted("SELECT extdata ->> 'message', count(*) FROM regions");
    let copies = counted("SELECT name, count(*) FROM memory_copies");
    assert!(
        [
            run.counts("KERNEL_DISPATCH"),
            run.counts("MARKER_API"),
            run.counts("MEMORY_COPY")
        ] == [kernels.clone(), markers.clone(), copies.clone()]
    );
    let [kernels, markers, copies] =
        [kernels, markers, copies].map(|counts| counts.as_object().unwrap().len());
    assert_eq!(
        run.sizes(),
        [
            ("MARKER_API", markers),
            ("KERNEL_DISPATCH", kernels),
            ("MEMORY_COPY", copies),
            ("KERNEL_DISPATCH + MEMORY_COPY", kernels + copies),
            ("MARKER_API", markers),
            ("", markers + copies)
        ]
    );
    assert_eq!(
        run.process["metadata"]["command"][0],
        rows(&database, "SELECT command FROM processes")[0]
            .split(' ')
            .next()
            .unwrap()
    );
}

fn printed_names_are_short_and_lose_no_call() {
    let folder = Folder::new();
    folder.take("in", &Recording::unpack().file());
    let [short, whole] =
        ["", "--full-names"].map(|flag| tables(&folder.output(&format!("summary in -D {flag}"))));
    for ((title, short), (_, whole)) in short.iter().zip(&whole) {
        let calls = |rows: &[Vec<String>]| -> u64 {
            rows.iter().map(|row| row[2].parse::<u64>().unwrap()).sum()
        };
        assert_eq!(calls(short), calls(whole), "{title}");
        assert!(short.iter().all(|row| row[0].len() <= 110), "{title}");
        assert_eq!(short.len() < whole.len(), title.starts_with("MARKER"));
    }
    assert!(short[0].1.iter().any(|row| row[0] == "aten::empty"));
}

fn cells_follow_the_unit() {
    let mut run = Recorder::new();
    for (name, ns) in [
        ("a", 2_000_000),
        ("a", 4_000_000),
        ("a", 9_000_000),
        ("b", 5_000_000),
    ] {
        run.kernel(name, ns);
    }
    let folder = Folder::with("in", run.json());
    let rows = |flags: &str| -> Vec<String> {
        tables(&folder.output(&format!("summary in {flags}")))[0]
            .1
            .iter()
            .map(|row| row.join(" "))
            .collect()
    };
    assert_eq!(
        rows(""),
        [
            "a KERNEL_DISPATCH 3 15000000 5.000e+06 75.000000 2000000 9000000 3.606e+06",
            "b KERNEL_DISPATCH 1 5000000 5.000e+06 25.000000 5000000 5000000 0.000e+00"
        ]
    );
    assert_eq!(
        rows("-u sec")[0],
        "a KERNEL_DISPATCH 3 0.015000000 5.000e-03 75.000000 0.002000000 0.009000000 3.606e-03"
    );
    assert_eq!(folder.output("summary in -u usec -o tables.txt"), "");
    assert_has(
        &folder.read("tables.txt"),
        "| DURATION (usec) | AVERAGE (usec)  | PERCENT (INC) |",
    );
    assert_has(
        &folder.run("summary in --summary-groups KERNEL").stderr,
        "matches the whole name of no domain",
    );
    assert_eq!(folder.run("summary in --summary-groups '('").status, 2);
    assert_has(
        &folder.run("summary in -o in").stderr,
        "would replace its input",
    );
}

/// Without HIP tracing, only a kernel's id tells when it was launched.
fn a_mark_stays_on_the_stack_of_names() {
    let mut run = Recorder::new();
    run.kernel("real name", 1000);
    run.range("closed", |run| _ = run.kernel("k", 400));
    run.mark("mark");
    run.kernel("k", 30);
    // Its pop removes the mark, and leaves the range.
    run.range("left behind", |run| run.mark("popped"));
    run.kernel("k", 2);
    let text = Folder::with("in", run.json())
        .output("summary in --kernel-rename --summary-groups KERNEL_DISPATCH");
    let rows: Vec<_> = tables(&text)
        .remove(0)
        .1
        .iter()
        .map(|row| format!("{} {}", row[0], row[3]))
        .collect();
    assert_eq!(
        rows,
        ["real name 1000", "closed 400", "mark 30", "left behind 2"]
    );
}

fn a_stored_rename_survives() {
    let folder = Folder::with("in", transpose().json());
    folder.output("export in --format rocpd -o a.db --kernel-rename");
    let database = rusqlite::Connection::open(folder.path("a.db")).unwrap();
    assert_eq!(
        rows(
            &database,
            "SELECT name, count(*) FROM kernels WHERE region = 'run/iteration'"
        ),
        ["transpose(int const*, int*, int, int)|1000"]
    );
    let suffix = table_suffix(&database);
    database
        .execute_batch(&format!(
            "DELETE FROM rocpd_region{suffix}; DELETE FROM rocpd_sample{suffix}"
        ))
        .unwrap();
    folder.output("export a.db --format json -o b.json");
    let kernels = |name| {
        folder.output(&format!(
            "summary {name} --kernel-rename --summary-groups KERNEL_DISPATCH"
        ))
    };
    assert_eq!(kernels("b.json"), kernels("in"));
}
