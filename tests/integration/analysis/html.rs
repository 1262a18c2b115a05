//! The pages of `analyze` and `diff`, in a browser.

use std::fs;

use serde_json::{Value, json};

use super::diff_steps::{MS, PLAIN, Plan, job};
use super::fixtures::{ODD_NAME, Recorder, document, training};
use super::support::Folder;
use crate::coverage::recording::Recording;
use crate::support::{assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Program("chromium"):
        a_gpu_recording_can_be_zoomed_and_searched,
        names_stay_text,
        the_timeline_tells_owners_and_causes,
        the_diff_page_shows_the_change,
        a_large_page_merges_and_says_so,
    ]
}

/// What `tests/readers/visit.js` sees as it searches for `query`, and zooms in on the first match.
pub fn visit(folder: &Folder, query: &str) -> Value {
    let page = folder.output("analyze in --format html");
    open(
        folder,
        &page,
        "visit.js",
        &format!("visit({})", json!(query)),
        1400,
    )
}

/// The report that `call` leaves, which is a function of that file in `tests/readers`.
fn open(folder: &Folder, page: &str, visitor: &str, call: &str, width: u32) -> Value {
    assert!(!page.contains("http:") && !page.contains("https:"));
    let visitor = fs::read_to_string(project(&format!("tests/readers/{visitor}"))).unwrap();
    folder.write(
        "page.html",
        format!("{page}<script>{visitor}\n{call};</script>"),
    );
    let flags = format!(
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
        --disable-sync --user-data-dir=browser --window-size={width},900 --dump-dom page.html"
    );
    // It refuses to start its sandbox as root.
    let root = rustix::process::geteuid()
        .is_root()
        .then_some("--no-sandbox");
    let ran = run(
        &duct::cmd("chromium", root.into_iter().chain(flags.split_whitespace()))
            .dir(folder.path("")),
    );
    let report = ran
        .stdout
        .split_once("data-report=\"")
        .and_then(|(_, rest)| rest.split_once('"'));
    let codes = report
        .unwrap_or_else(|| panic!("{}", ran.stderr))
        .0
        .split(',');
    serde_json::from_slice(&codes.map(|code| code.parse().unwrap()).collect::<Vec<u8>>()).unwrap()
}

fn a_gpu_recording_can_be_zoomed_and_searched() {
    let folder = Folder::with("in", fs::read(Recording::unpack().file()).unwrap());
    let (seen, analysis) = (visit(&folder, "ATEN::ADDMM"), folder.analyze("in"));
    assert_has(
        seen["ledger"].as_str().unwrap(),
        "100.00% of GPU time, 691 of 691 kernels",
    );
    assert!(seen["start"]["frames"].as_array().unwrap().len() > 100);

    let paths = analysis.0["sources"]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|source| source["operators"].as_array().unwrap());
    let matches = paths
        .filter(|row| {
            row["path"]
                .as_array()
                .unwrap()
                .last()
                .unwrap()
                .as_str()
                .unwrap()
                .contains("aten::addmm")
        })
        .count();
    assert!(matches > 3);
    assert_has(
        seen["found"].as_str().unwrap(),
        &format!("{matches} matches"),
    );
    assert_eq!(
        seen["searched"]["matching_rows"].as_array().unwrap().len(),
        matches
    );

    assert!(
        seen["match_width"][0].as_f64() < Some(0.2) && seen["match_width"][1] == 1,
        "{}",
        seen["match_width"]
    );
    assert_eq!(seen["zoomed_out"]["frames"], seen["searched"]["frames"]);
    assert!(
        seen["collapsed"]["rows"].as_array().unwrap().len()
            < seen["searched"]["rows"].as_array().unwrap().len()
    );
}

fn names_stay_text() {
    let seen = visit(&Folder::with("in", training(4000).json()), "onerror");
    assert_eq!(
        (
            &seen["title"],
            &seen["images"],
            &seen["searched"]["matching_rows"]
        ),
        (&json!("optrace: in"), &json!(0), &json!([ODD_NAME]))
    );
    assert_eq!(seen["found"], "1 match, 0.4 us (1.41%)");
    assert_eq!(
        seen["layers"]["rows"].as_array().unwrap()[..2],
        [json!("blocks"), json!("0")]
    );
    assert!(
        seen["start"]["rows"]
            .as_array()
            .unwrap()
            .contains(&json!("unattributed: no launch record"))
    );
}

fn the_timeline_tells_owners_and_causes() {
    let stalled = Plan {
        stall_ns: 20 * MS,
        ..PLAIN
    };
    let run = job(6, |_| stalled);
    let ranks = [0, 1].map(|rank| {
        let mut process = run.process(100 + rank);
        process["metadata"]["optrace"] = json!({"format": 1, "process": {"rank": rank}});
        process
    });
    let folder = Folder::with("in", document(&ranks));
    let page = folder.output("analyze in --format html");
    let seen = open(&folder, &page, "story.js", "visitStory('gemm_head')", 500);
    let finding = &folder.analyze("in").0["findings"][0];
    for (field, parts) in [
        ("tiles", &["Median step", "30.00 ms", "GPU idle", "67%"][..]),
        ("findings", &["20.00 ms", finding["text"].as_str().unwrap()]),
        ("ranks", &["rank 0", "rank 1"]),
        (
            "kernel",
            &[
                "gemm_head",
                "6.00 ms",
                "aten::mm",
                "Layer\\nhead",
                "net.py:4",
            ],
        ),
        (
            "gap",
            &[
                "20.00 ms",
                "Cause",
                "Python",
                "train.py:7",
                "Try",
                "gemm_embed",
            ],
        ),
        ("next", &["update"]),
        ("split", &["step 0", "warm-up"]),
    ] {
        (parts.iter()).for_each(|part| assert_has(&seen[field].to_string(), part));
    }
    assert_eq!(seen["kernel_colour"], json!([0x72, 0xcb, 0x9b, 0xff]));
    assert_eq!(
        (&seen["zoomed_kernel"], &seen["finding_gap"]),
        (&seen["kernel"], &seen["gap"])
    );
    // The moment under the pointer stays there.
    let [shown, moved] = [0, 1].map(|index| seen["wheel"][index].as_f64().unwrap());
    assert!(
        shown < 0.7 && moved < 2.0 && seen["filled"].as_f64() > Some(0.8),
        "{seen}"
    );
    assert_eq!(
        [&seen["columns"], &seen["reset"], &seen["too_wide"]],
        [&json!(7), &json!(1), &json!(false)]
    );
}

fn the_diff_page_shows_the_change() {
    let slower = job(4, |_| Plan {
        work_ns: 8 * MS,
        ..PLAIN
    });
    let odd = |run: Recorder| run.json().replace("\"head\"", &json!(ODD_NAME).to_string());
    let folder = Folder::with("a", odd(job(6, |_| PLAIN)));
    folder.write("b", odd(slower));
    let ran = folder.run("diff a b --threshold 5 --format html");
    assert_eq!(ran.status, 3);
    let seen = open(&folder, &ran.stdout, "story.js", "visitDiff()", 500);
    for (field, part) in [
        ("verdict", "</script><img src=x"),
        ("tiles", "Verdict\\nslower"),
        ("operators", "the step\\t+2.00 ms\\t10.00 ms\\t12.00 ms"),
        ("names", "</script><img src=x"),
    ] {
        assert_has(&seen[field].to_string(), part);
    }
    assert_eq!(
        [&seen["columns"], &seen["images"], &seen["too_wide"]],
        [&json!(12), &json!(0), &json!(false)]
    );
}

/// Whole, these names would take 7 MB.
fn a_large_page_merges_and_says_so() {
    const KERNELS: u64 = 3000;
    let mut run = Recorder::new();
    run.range("all", |run| {
        for kernel in 0..KERNELS {
            let name = format!("aten::{kernel}{}", "<".repeat(400));
            run.range(&name, |run| _ = run.kernel("k", 5 + kernel % 7));
        }
    });
    let folder = Folder::with("in", run.json());
    let page = folder.output("analyze in --format html");
    assert!(page.len() < 5_000_000, "{}", page.len());
    let seen = open(&folder, &page, "story.js", "visitLarge()", 1400);
    assert_eq!([&seen["kernels"], &seen["all"]], [KERNELS; 2]);
    assert_has(
        &seen["notes"][0].to_string(),
        "are merged into the pale blocks",
    );
    assert_has(&seen["notes"][1].to_string(), "smallest frames");
}
