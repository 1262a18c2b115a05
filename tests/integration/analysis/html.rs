//! `optrace analyze --format html`, in a browser.

use std::fs;

use serde_json::{Value, json};

use super::fixtures::{ODD_NAME, training};
use super::support::Folder;
use crate::coverage::recording::Recording;
use crate::support::{assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Program("chromium"): a_gpu_recording_can_be_zoomed_and_searched, names_stay_text]
}

/// What `tests/readers/visit.js` sees as it searches for `query`, and zooms in on the first match.
pub fn visit(folder: &Folder, query: &str) -> Value {
    let page = folder.output("analyze in --format html");
    assert!(!page.contains("http:") && !page.contains("https:"));
    let visitor = fs::read_to_string(project("tests/readers/visit.js")).unwrap();
    folder.write(
        "page.html",
        format!("{page}<script>{visitor}\nvisit({});</script>", json!(query)),
    );
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
        --disable-sync --user-data-dir=browser --window-size=1400,900 --dump-dom page.html";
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
