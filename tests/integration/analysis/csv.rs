//! CSV files: their layouts, the ways in which people save them again, and damage.

use serde_json::json;

use super::support::{Folder, essence, gzip, pick};
use crate::support::assert_has;
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        files_saved_again_give_the_same_result,
        rocprofv3s_unescaped_quotes_are_read,
        rounded_timestamps_are_named,
        damage_is_named_with_its_line,
        limits_are_kept,
        repeated_rows_count_once,
        impossible_joins_are_told,
        a_file_that_cannot_hold_its_kernels_is_not_passed_over,
        hip_calls_join_by_thread_and_time,
        rocm_6_2_files_join,
        a_dispatch_in_two_files_is_one_kernel,
        colliding_ids_keep_their_own_kernels,
        a_reversed_record_is_flagged_and_not_summed,
        flat_markers_nest_by_time_and_thread,
        a_stacked_marker_stays_under_a_plain_range,
    ]
}

const MARKERS: &str =
    "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp";
const KERNELS: &str =
    "Kind,Agent_Id,Thread_Id,Dispatch_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp";

/// `rows` are `text,pid,thread,id,start,end`.
fn markers(rows: &[&str]) -> String {
    rows.iter().fold(format!("{MARKERS}\n"), |text, row| {
        format!("{text}MARKER_CORE_RANGE_API,{row}\n")
    })
}

/// `rows` are `thread,dispatch,name,id,start,end`.
fn kernels(rows: &[&str]) -> String {
    rows.iter().fold(format!("{KERNELS}\n"), |text, row| {
        format!("{text}KERNEL_DISPATCH,Agent 1,{row}\n")
    })
}

fn run_of(markers: impl AsRef<[u8]>, kernels: impl AsRef<[u8]>) -> Folder {
    let folder = Folder::with("1_marker_api_trace.csv", markers);
    folder.write("1_kernel_trace.csv", kernels);
    folder
}

fn gpu_paths(folder: &Folder) -> serde_json::Value {
    pick(&folder.analyze(".").0["operators"], &["path", "gpu_ns"])
}

fn rewritten(
    text: &str,
    delimiter: u8,
    quoting: csv::QuoteStyle,
    reorder: fn(&mut Vec<&str>),
) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new()
        .delimiter(delimiter)
        .quote_style(quoting)
        .from_writer(Vec::new());
    for row in csv::ReaderBuilder::new()
        .has_headers(false)
        .from_reader(text.as_bytes())
        .records()
    {
        let row = row.unwrap();
        let mut cells: Vec<_> = row.iter().collect();
        reorder(&mut cells);
        writer.write_record(cells).unwrap();
    }
    writer.into_inner().unwrap()
}

fn files_saved_again_give_the_same_result() {
    use csv::QuoteStyle::{Always, Necessary};
    let clean = [
        markers(&[
            "\"café, \"\"a\"\"; b\",7,7,1,1520113899312225,1520113899319991",
            "inner,7,7,2,1520113899313001,1520113899314002",
        ]),
        kernels(&[
            "7,1,\"f<1, 2>(int)\",2,1520113899315003,1520113899315504",
            "7,2,g,3,1520113899325003,1520113899325104",
        ]),
    ];
    let expected = essence(run_of(&clean[0], &clean[1]).analyze("."));
    assert_eq!(
        pick(&expected["operators"], &["path", "gpu_ns"]),
        json!([
            [["café, \"a\"; b"], 501],
            [["café, \"a\"; b", "inner"], 501]
        ])
    );
    fn header(text: &str, change: fn(&str) -> String) -> Vec<u8> {
        let (header, rest) = text.split_once('\n').unwrap();
        format!("{}\n{rest}", change(header)).into()
    }
    type Save = fn(&str) -> Vec<u8>;
    let ways: [(&str, Save); 16] = [
        ("BOM", |text| format!("\u{feff}{text}").into()),
        ("CRLF", |text| text.replace('\n', "\r\n").into()),
        ("CR", |text| text.replace('\n', "\r").into()),
        ("no last line end", |text| text.trim_end().into()),
        ("UTF-16", |text| {
            format!("\u{feff}{text}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        }),
        ("Windows-1252", |text| {
            text.chars().map(|character| character as u8).collect()
        }),
        ("semicolons", |text| {
            rewritten(text, b';', Necessary, |_| {})
        }),
        ("tabs", |text| rewritten(text, b'\t', Always, |_| {})),
        ("reordered", |text| {
            rewritten(text, b',', Necessary, |cells| cells.reverse())
        }),
        ("empty columns", |text| {
            rewritten(text, b',', Necessary, |cells| cells.extend(["", ""]))
        }),
        ("upper case", |text| header(text, str::to_uppercase)),
        ("spaces", |text| {
            header(text, |header| {
                header.to_lowercase().replace('_', " ").replace(',', ", ")
            })
        }),
        ("blank rows", |text| text.replace('\n', "\n\n,,,,\n").into()),
        ("title", |text| {
            format!("[Run 3] \"MI300\", kernels\n\nsep=,\n{text}").into()
        }),
        ("header twice", |text| {
            header(text, |header| format!("{header}\n{header}"))
        }),
        ("gzip", |text| gzip(text)),
    ];
    for (way, save) in ways {
        assert!(
            essence(run_of(save(&clean[0]), save(&clean[1])).analyze(".")) == expected,
            "{way}"
        );
    }
    let renamed = Folder::with("a.txt", &clean[1]);
    renamed.write("b", &clean[0]);
    assert_eq!(essence(renamed.analyze(".")), expected);
    assert_eq!(essence(renamed.analyze("a.txt ./b")), expected);
}

fn rocprofv3s_unescaped_quotes_are_read() {
    let folder = run_of(
        markers(&[
            r#""step {"a": 1, "b": "c"}",7,7,1,10,20"#,
            "\"5\"\",7,7,2,30,40",
        ]),
        kernels(&[r#"7,1,"operator"" _x(char const*, int) "y"",1,15,18"#]),
    );
    assert_eq!(
        gpu_paths(&folder),
        json!([[[r#"step {"a": 1, "b": "c"}"#], 3], [["5\""], 0]])
    );
    assert_eq!(
        folder.analyze(".").0["kernels"][0]["name"],
        r#"operator"" _x(char const*, int) "y""#
    );
}

fn rounded_timestamps_are_named() {
    Folder::with("in", kernels(&["7,1,k,1,1.52011E+15,1.52011E+15"])).assert_refused(
        "in",
        &["line 2", "Start_Timestamp", "spreadsheet has rounded"],
    );
    let rows = [1, 2, 3].map(|n| format!("7,{n},k,{n},15201138993122{n}0,15201138993123{n}0"));
    let analysis = Folder::with("in", kernels(&rows.each_ref().map(|row| &**row))).analyze("in");
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "a spreadsheet may have rounded them",
    );
}

fn damage_is_named_with_its_line() {
    let whole = kernels(&[
        "7,1,\"f(int, int)\",1,1000,2000",
        "7,2,\"g(int, int)\",2,3000,4000",
    ]);
    let cut_at = |end: &str| whole[..whole.rfind(end).unwrap()].to_owned();
    for (content, parts) in [
        (cut_at("int)"), ["line 3", "ends inside a quoted cell"]),
        (
            cut_at(",3000"),
            [
                "line 3",
                "has 6 cells, and the header has 8; the file may be cut short",
            ],
        ),
        (cut_at("00\n"), ["line 3", "ends inside a timestamp"]),
        (cut_at("4000"), ["line 3", "End_Timestamp is empty"]),
        (
            whole.replace("1000", "10x0"),
            ["line 2", "Start_Timestamp is `10x0`: not a whole number"],
        ),
        (whole.replace("2000", "2000,5"), ["line 2", "has 9 cells"]),
        (
            whole.replacen("int)\",1,1000,2000", "", 1),
            ["line 2", "never closed"],
        ),
        (
            whole.replace("End_Timestamp", "Finish"),
            ["line 1", "no column End_Timestamp"],
        ),
        (
            whole.replace("Dispatch_Id", "Kernel_Name"),
            ["line 1", "two columns named Kernel_Name"],
        ),
        (String::new(), ["cannot read", "it is empty"]),
    ] {
        let folder = Folder::with("in/1_kernel_trace.csv", content);
        folder.write("in/1_marker_api_trace.csv", markers(&["a,7,7,1,1,2"]));
        folder.assert_refused("in", &[&parts[..], &["1_kernel_trace.csv"]].concat());
    }
    let packed = gzip(&whole);
    Folder::with("in", &packed[..packed.len() - 20])
        .assert_refused("in", &["gzip stream is cut short"]);
    Folder::with("in", "PK\x03\x04...").assert_refused("in", &["workbook"]);
}

fn limits_are_kept() {
    let named = |length| {
        Folder::with(
            "in",
            kernels(&[&format!("7,1,{},1,1,2", "k".repeat(length))]),
        )
    };
    let long = named(200_000);
    assert_eq!(
        long.analyze("in").0["kernels"][0]["name"]
            .as_str()
            .unwrap()
            .len(),
        200_000
    );
    for words in ["analyze in --all --by kernel,source", "summary in"] {
        assert!(long.output(words).len() > 200_000);
    }
    named(5 << 20).assert_refused("in", &["line 2", "longer than 4 MiB"]);

    let blank = gzip(" ".repeat(1 << 20) + "\n");
    Folder::with("in", [gzip(kernels(&[])), blank.repeat(1000)].concat())
        .assert_refused("in", &["unpacks to more than 500 times"]);

    let deep = format!(
        "{}a:#1@x:1{},7,7,1,1,2",
        "a/".repeat(2000),
        "/#1@x:1".repeat(2000)
    );
    Folder::with("in", markers(&[&deep])).assert_refused("in", &["nested more than 1024 deep"]);
    let rows: Vec<_> = (1..=5000)
        .map(|n| format!("r,7,7,{n},{n},{}", 20_000 - n))
        .collect();
    Folder::with(
        "in",
        markers(&rows.iter().map(|row| &**row).collect::<Vec<_>>()),
    )
    .assert_refused("in", &["nested more than 1024 deep"]);
}

/// No CSV has parent ids, and before ROCm 7 no kernel has its range's id.
fn hip_calls_join_by_thread_and_time() {
    let folder = run_of(
        markers(&[
            "inner,7,7,2,20,40",
            "outer,7,7,1,10,90",
            "other thread,7,8,9,0,200",
        ]),
        kernels(&[
            "7,1,k,3,100,101",
            "7,2,k,4,110,112",
            "7,3,k,5,120,124",
            "7,4,k,6,130,138",
        ]),
    );
    let calls = markers(&[
        "hipLaunchKernel,7,7,3,25,30",
        "hipLaunchKernel,7,7,4,50,60",
        "hipLaunchKernel,7,7,5,95,99",
    ]);
    folder.write(
        "1_hip_api_trace.csv",
        calls.replace("MARKER_CORE_RANGE_API", "HIP_RUNTIME_API"),
    );
    assert_eq!(
        gpu_paths(&folder),
        json!([
            [["outer"], 3],
            [["outer", "inner"], 1],
            [["other thread"], 0]
        ])
    );
    assert_eq!(
        folder.analyze(".").0["ledger"]["unattributed_ns_by_reason"],
        json!({"outside_any_range": 4, "no_launch_record": 8})
    );
}

fn rocm_6_2_files_join() {
    let counters = "Correlation_Id,Dispatch_Id,Agent_Id,Process_Id,Thread_Id,Kernel_Name,Counter_Name,Counter_Value\n\
        1,1,2,7,7,k,A,1.5\n1,1,2,7,7,k,B,2\n2,2,2,7,7,k,A,4\n";
    let folder = Folder::with("counter_collection.csv", counters);
    let alone = folder.analyze(".");
    assert_eq!(alone.ledger(&["kernels", "kernel_ns"]), json!([2, 0]));
    assert_has(
        &alone.0["ledger"]["warnings"].to_string(),
        "has no timestamps",
    );
    folder.write("kernel_trace.csv", "Kind,Agent_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\nK,2,k,1,10,20\nK,2,k,2,30,45\n");
    let both = folder.analyze(".");
    assert_eq!(
        (both.ledger(&["kernels", "kernel_ns"]), &both.0["counters"]),
        (json!([2, 25]), &json!({"A": 5.5, "B": 2.0}))
    );
}

fn repeated_rows_count_once() {
    let folder = run_of(
        markers(&["op,7,7,1,1,9", "same id,7,7,1,2,8", "op,7,7,1,1,9"]),
        kernels(&["7,1,k,1,10,20"]),
    );
    let copies = "Direction,Correlation_Id,Start_Timestamp,End_Timestamp\nHOST_TO_DEVICE,1,30,40\nHOST_TO_DEVICE,1,30,40\n";
    folder.write("1_memory_copy_trace.csv", copies);
    // The launch of a graph in ROCm 6.2, whose kernels share an id.
    let old = Folder::with(
        "kernel_trace.csv",
        "Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp\na,1,10,20\nb,1,30,45\n",
    );
    old.write("counter_collection.csv", "Correlation_Id,Dispatch_Id,Kernel_Name,Counter_Name,Counter_Value\n1,2,b,C,2\n1,1,a,C,1\n1,1,a,C,4\n");
    let analysis = old.analyze(".");
    assert_eq!(
        pick(
            &analysis.0["kernel_details"],
            &["name", "mean_ns", "counters/C"]
        ),
        json!([["b", 15, 2.0], ["a", 10, 5.0]])
    );
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "of 1 row come twice",
    );

    let analysis = folder.analyze(".");
    assert_eq!(
        analysis.ledger(&["ranges", "copies", "warnings"]),
        json!([2, 1, ["1_marker_api_trace.csv: 2 repeated rows left out"]])
    );
    folder.output("export . --format json -o .out/a.json");
    assert_eq!(
        folder.analyze(".out/a.json").operators(),
        analysis.operators()
    );
}

fn impossible_joins_are_told() {
    let ranges = markers(&[
        "a,7,7,1,5000000000,5000000100",
        "b,7,8,2,5000000000,5000000100",
    ]);
    let analysis = run_of(
        ranges,
        kernels(&["7,1,k,1,10,20", "7,2,k,2,5000000010,5000000020"]),
    )
    .analyze(".");
    assert_eq!(
        analysis.ledger(&["attributed", "unattributed"]),
        json!([1, 1])
    );
    let warnings = analysis.0["ledger"]["warnings"].to_string();
    assert_has(&warnings, "ran before the range or call with its id began");
    assert_has(
        &warnings,
        "1 record of GPU work with the id of a range or call on another thread",
    );
}

fn a_file_that_cannot_hold_its_kernels_is_not_passed_over() {
    let folder = run_of(markers(&["a,7,7,1,1,9"]), kernels(&["7,1,k,1,10,20"]));
    folder.write("traces.zip", "PK\x03\x04");
    assert_has(&folder.run("summary .").stderr, "skipped ./traces.zip");
    assert_eq!(folder.run("analyze . --min-attributed 100").status, 0);
    folder.write("2_kernel_trace.csv", kernels(&[]));
    assert_eq!(folder.run("analyze . --min-attributed 100").status, 3);
    folder.write(
        "3_results.db",
        "version https://git-lfs.github.com/spec/v1\n",
    );
    folder.assert_refused(".", &["3_results.db", "Git LFS pointer"]);
}

fn a_dispatch_in_two_files_is_one_kernel() {
    // Both kernels are in one range, and the second is listed twice.
    let folder = run_of(
        markers(&["op,7,7,1,1,9"]),
        kernels(&["7,1,k,1,10,20", "7,2,k,1,30,45", "7,2,k,1,30,45"]),
    );
    folder.write(
        "1_counter_collection.csv",
        "Correlation_Id,Dispatch_Id,Process_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp\n\
         1,1,7,k,HIT[0],1,10,20\n1,1,7,k,HIT[1],2,10,20\n1,2,7,k,HIT[0],4,31,45\n1,2,7,k.kd,MISS,8,31,45\n",
    );
    folder.write(
        "1_kernel_trace.csv.gz",
        gzip(folder.read("1_kernel_trace.csv")),
    );
    let analysis = folder.analyze(".");
    assert_eq!(
        analysis.ledger(&["kernels", "kernel_ns", "attributed"]),
        json!([2, 25, 2])
    );
    assert_eq!(
        analysis.at(&["op"])["counters"],
        json!({"HIT": 7.0, "MISS": 8.0})
    );
    assert_has(
        &analysis.0["ledger"]["warnings"].to_string(),
        "1 repeated row",
    );
    assert_has(
        &analysis.0["ledger"]["skipped"].to_string(),
        "1_kernel_trace.csv.gz: the same process as in",
    );
}

fn colliding_ids_keep_their_own_kernels() {
    let expected = json!([[["b"], 20], [["a"], 10]]);
    // Two runs beside each other, with one pid.
    let folder = run_of(markers(&["a,7,7,1,1,9"]), kernels(&["7,1,k,1,10,20"]));
    folder.write("2_marker_api_trace.csv", markers(&["b,7,7,1,101,109"]));
    folder.write("2_kernel_trace.csv", kernels(&["7,1,k,1,110,130"]));
    assert_eq!(gpu_paths(&folder), expected);
    // The same, joined into one pair of files.
    assert_eq!(
        gpu_paths(&run_of(
            markers(&["a,7,7,1,1,9", "b,7,7,1,101,109"]),
            kernels(&["7,1,k,1,10,20", "7,1,k,1,110,130"])
        )),
        expected
    );
    // Two processes at one time, told apart by their threads.
    assert_eq!(
        gpu_paths(&run_of(
            markers(&["a,7,7,1,1,9", "b,8,8,1,1,9"]),
            kernels(&["7,1,k,1,10,20", "8,1,k,1,10,30"])
        )),
        expected
    );
    // Two ranks that differ only in their GUIDs.
    let with_guids = |text: String| -> String {
        text.lines()
            .zip(["Guid", "x", "y"])
            .map(|(line, guid)| format!("{guid},{line}\n"))
            .collect()
    };
    let folder = run_of(
        with_guids(markers(&["a,7,7,1,1,9", "b,7,7,1,1,9"])),
        with_guids(kernels(&["7,1,k,1,10,20", "7,1,k,1,10,20"])),
    );
    assert_eq!(gpu_paths(&folder), json!([[["a"], 10], [["b"], 10]]));
}

fn a_reversed_record_is_flagged_and_not_summed() {
    let folder = run_of(
        markers(&["op,7,7,1,1,9"]),
        kernels(&["7,1,k,1,10,20", "7,2,k,1,50,30"]),
    );
    let analysis = folder.analyze(".");
    assert_eq!(
        analysis.ledger(&["kernels", "kernel_ns", "busy_ns", "reversed"]),
        json!([2, 10, 10, 1])
    );
    assert_eq!(analysis.at(&["op"])["mean_ns"], 10);
    let ran = folder.run("summary .");
    assert_has(
        &ran.stderr,
        "1 record with an end before its start, counted without any time; the first has id 1, start 50 and end 30",
    );
    assert_eq!(
        super::support::tables(&ran.stdout)[0].1[0][2..4],
        ["1", "10"]
    );
}

fn flat_markers_nest_by_time_and_thread() {
    for launcher in ["|ltid=7", ""] {
        let folder = run_of(
            markers(&[
                "nn.Module.Linear.forward:net.py:19|seqNr=n/a|tid=n/a|ftid=n/a|scope=n/a|args=()|torch,7,7,1,10,40",
                "aten::mm:n/a|seqNr=5|tid=1|ftid=0|scope=FUNCTION|args=(f32[2x2])|torch,7,7,2,20,30",
                "torch.Tensor.backward:net.py:21|seqNr=n/a|tid=n/a|ftid=n/a|scope=n/a|args=()|torch,7,7,3,50,90",
                &format!(
                    "MmBackward0:n/a|seqNr=5|tid=2|ftid=1{launcher}|scope=BACKWARD_FUNCTION|args=()|torch,7,8,4,60,80"
                ),
            ]),
            kernels(&["7,1,k,2,100,103", "8,2,k,4,110,111"]),
        );
        let report = folder.analyze(".").0;
        assert_eq!(
            pick(
                &report["sources"],
                &["location", "gpu_ns", "operators/1/path"]
            ),
            json!([
                ["net.py:19", 3, ["nn.Module.Linear.forward", "aten::mm"]],
                ["net.py:21", 1, ["torch.Tensor.backward", "MmBackward0"]]
            ])
        );
        assert_eq!(report["shapes"][0]["shapes"], "(f32[2x2])");
        assert_eq!(
            pick(
                &report["layers"],
                &["layer", "forward/gpu_ns", "backward/gpu_ns"]
            ),
            json!([["Linear", 3, 0], ["(no layer)", 0, 1]])
        );
    }
}

fn a_stacked_marker_stays_under_a_plain_range() {
    let folder = run_of(
        markers(&[
            "epoch,7,7,1,1,99",
            "a:#1@x.py:1,7,7,2,10,90",
            "a/b:#1@x.py:1/#1@x.py:2,7,7,3,20,80",
        ]),
        kernels(&["7,1,k,3,100,105"]),
    );
    assert_eq!(
        gpu_paths(&folder),
        json!([
            [["epoch"], 5],
            [["epoch", "a"], 5],
            [["epoch", "a", "b"], 5]
        ])
    );
}
