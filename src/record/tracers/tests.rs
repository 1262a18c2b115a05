//! Joins of made-up CSV files, and of what ncu and optrace recorded on an H200
//! for `tests/scripts/gpu_counted.py`.

use std::io::BufReader;
use std::path::Path;

use super::join::Ours;
use super::ncu::join as ncu;
use super::rocprofv3::join as rocprofv3;
use crate::formats::load;
use crate::protocol::settings::CLOSED_RANGE;
use crate::record::tracers::Request;
use crate::trace::{Process, Tables, Trace};

const OUTER: &str = "f:#1@a.py:1|torch";
const ADD: &str = "f/aten::add:#1@a.py:1/#1@aten.nested:0|torch";
/// Ids, texts, starts and ends. The adds are 1 us apart.
const OURS: [(u64, &str, u64, u64); 3] = [
    (1, OUTER, 10_000, 90_000),
    (2, ADD, 20_000, 30_000),
    (3, ADD, 31_000, 41_000),
];

/// `kernels` are dispatch numbers and ids. A text without `:#` is a HIP call.
fn trace(regions: &[(u64, &str, u64, u64)], kernels: &[(u64, u64)]) -> Trace {
    let mut calls =
        "Domain,Function,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n".to_owned();
    for (id, text, start, end) in regions {
        let domain = if text.contains(":#") {
            "MARKER_CORE_API"
        } else {
            "HIP_RUNTIME_API"
        };
        calls += &format!("{domain},{text},7,{id},{start},{end}\n");
    }
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("1_marker_api_trace.csv"), calls).unwrap();
    if !kernels.is_empty() {
        let header =
            "Kernel_Name,Thread_Id,Dispatch_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n";
        let row = |(number, id): &(u64, u64)| format!("k,7,{number},{id},99000,99500\n");
        let rows: String = kernels.iter().map(row).collect();
        std::fs::write(
            folder.path().join("1_kernel_trace.csv"),
            header.to_owned() + &rows,
        )
        .unwrap();
    }
    load::read(&[folder.path().to_owned()], &[]).unwrap()
}

/// The id that each kernel gets, and the problems.
fn joined(theirs: &Trace, is_before_7: bool) -> (Vec<u64>, String) {
    let recorded = trace(&OURS, &[]);
    let ours = Ours::new(&recorded.processes[0], &recorded.tables, &[]).unwrap();
    let request = Request::default();
    let added = rocprofv3::join(
        &ours,
        &theirs.processes[0],
        &theirs.tables,
        &request,
        is_before_7,
    );
    let ids = added.work.iter().map(|work| work.id);
    (ids.collect(), added.about.problems.join("\n"))
}

#[test]
fn equal_texts_are_told_apart_though_the_clocks_differ() {
    for skew in [-3000, 0, 3000] {
        let live = OURS.map(|(id, text, start, end)| {
            let [start, end] = [start + 200, end - 200].map(|time| time.wrapping_add_signed(skew));
            (id + 10, text, start, end)
        });
        let theirs = trace(&live, &[(1, 12), (2, 13), (3, 11), (4, 14)]);
        assert_eq!(joined(&theirs, false), (vec![2, 3, 1, 18], String::new()));
    }
}

#[test]
fn a_range_that_we_lack_gives_no_owner() {
    let other = "f/aten::mul:#1@a.py:1/#1@aten.nested:0|torch";
    let live = [
        &OURS[..],
        &[(4, other, 50_000, 60_000), (5, ADD, 70_000, 80_000)],
    ]
    .concat();
    assert_eq!(joined(&trace(&live, &[(1, 4), (2, 5)]), false).0, [0, 0]);
}

#[test]
fn a_lost_range_does_not_hand_its_kernel_to_the_one_around_it() {
    let calls = [
        (4, "hipLaunchKernel", 22_000, 24_000),
        (5, "hipLaunchKernel", 33_000, 35_000),
    ];
    let theirs = trace(&[&OURS[..2], &calls].concat(), &[(1, 4), (2, 5), (3, 6)]);
    let (ids, problems) = joined(&theirs, true);
    assert_eq!(ids, [2, 0, 0]);
    assert!(
        problems.contains("only 1 of 2 ATen operators"),
        "{problems}"
    );
}

#[test]
fn a_class_in_a_glob_selects_as_it_does_in_the_agent() {
    let ours = trace(&OURS, &[]);
    let is_deselected = |glob: &str| {
        let ours = Ours::new(&ours.processes[0], &ours.tables, &[glob.to_owned()]);
        ours.unwrap().is_deselected()
    };
    assert_eq!(
        ["aten::[am]*", "aten::[!am]*"].map(is_deselected),
        [false, true]
    );
}

#[test]
fn lost_kernels_are_counted() {
    let (_, problems) = joined(&trace(&OURS, &[(1, 2), (4, 3)]), false);
    assert_eq!(
        problems,
        "2 kernels launched, but not in rocprofv3's output"
    );
}

#[test]
fn a_recording_of_ncu_finds_its_ranges() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("golden/ncu");
    let log = flate2::read::GzDecoder::new(std::fs::File::open(golden.join("ncu.csv.gz")).unwrap());
    let mut report =
        crate::formats::ncu::parse(BufReader::new(log), &["dram__bytes_read.sum".to_owned()])
            .unwrap();
    let Trace {
        tables, processes, ..
    } = load::read(&[golden.join("results.db.gz")], &[]).unwrap();
    let (ours, mut names) = (
        Ours::new(&processes[0], &tables, &[]).unwrap(),
        Tables::default(),
    );
    let kernels: Vec<_> = report.kernels.iter().collect();
    let Process { work, counters, .. } = ncu::join(&ours, &kernels, &mut names);

    let mut owners = Vec::new();
    for work in &work {
        let owner = processes[0]
            .regions
            .iter()
            .find(|range| range.id == work.id)
            .unwrap();
        assert_eq!(owner.thread, work.thread);
        let symbol = names.texts[names.activity(work).symbol].to_string();
        owners.push((tables.message(owner).into_owned(), symbol));
    }
    // These are from another run of the script, which CUPTI recorded.
    let expected = std::fs::read(golden.join("owners.json")).unwrap();
    let expected: Vec<(String, String)> = serde_json::from_slice(&expected).unwrap();
    assert_eq!((owners.len(), owners), (23, expected));
    // The third kernel adds two tensors of 1 GiB.
    assert!((counters[2].value / f64::from(1 << 30) - 2.0).abs() < 0.02);
    assert_eq!(kernels.last().unwrap().started[0].text, "started: 1");

    report.kernels[22].started[0].text = CLOSED_RANGE.to_owned();
    let kernels: Vec<_> = report.kernels.iter().collect();
    assert_eq!(ncu::join(&ours, &kernels, &mut names).work.len(), 22);
}
