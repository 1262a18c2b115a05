//! What an input holds must not leak: secrets into any output, or controls into the terminal.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::fixtures::{Recorder, document};
use super::support::{Folder, perfetto_packets};
use crate::coverage::recording::Recording;
use crate::support::{OPTRACE, assert_has, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing: stored_secrets_reach_no_output, no_name_steers_the_terminal];
    all.extend(tests![Program("script"): an_export_does_not_steer_the_terminal]);
    all
}

fn contents(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries
            .map(|entry| contents(&entry.unwrap().path()))
            .collect(),
        Err(_) if path.extension() == Some("pftrace".as_ref()) => {
            String::from_utf8_lossy(&perfetto_packets(&fs::read(path).unwrap())).into_owned()
        }
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    }
}

fn stored_secrets_reach_no_output() {
    let recording = Recording::unpack();
    recording.execute("UPDATE rocpd_info_process$ SET command = 'python a.py --hf-token hush --tokenizer gpt2 s3://me:hush@host'");
    recording.execute("INSERT INTO rocpd_metadata$ (tag, value) VALUES ('optrace.problem', 'process 7 (a.py --password=hush) is not recorded')");
    let mut recorder = Recorder::new();
    recorder.range("op", |run| _ = run.kernel("k", 10));
    let mut process = recorder.process(100);
    process["metadata"]["command"] =
        json!(["python", "--secret", "hush hush", "--tokenizer", "gpt2"]);
    let folder = Folder::with("in/1_results.json", document(&[process]));
    folder.take("in/a.db", &recording.file());
    super::nsys::export(&folder, "in/report.sqlite", super::nsys::TRAINING);

    let mut said = String::new();
    let exports = ["csv", "json", "rocpd", "perfetto", "otf2", "folded"]
        .map(|format| format!("export in --format {format} -o out/{format}/"));
    let others = [
        "analyze in",
        "analyze in --format json",
        "analyze in --format html",
        "summary in",
        "diff in in",
    ];
    for words in exports.iter().map(String::as_str).chain(others) {
        let ran = folder.run(words);
        assert_eq!(ran.status, 0, "{ran:#?}");
        said.extend([ran.stdout, ran.stderr]);
    }
    assert_has(&said, "(a.py --password=***)");
    assert!(!(said + &contents(&folder.path("out"))).contains("hush"));
    let stored = contents(&folder.path("out/rocpd"));
    assert_has(
        &stored,
        "a.py --hf-token *** --tokenizer gpt2 s3://me:***@host",
    );
    assert_has(&stored, "python --secret *** --tokenizer gpt2");
}

const STEERING: [char; 7] = [
    '\u{202e}', '\u{2066}', '\u{200f}', '\u{1b}', '\u{9b}', '\u{7f}', '\u{2028}',
];

fn steering_trace() -> (Folder, String) {
    let name = format!("a{}z", String::from_iter(STEERING));
    let mut recorder = Recorder::new();
    recorder.range(&name, |run| _ = run.kernel(&name, 10));
    let mut process = recorder.process(100);
    process["buffer_records"][&name] = json!([{}]);
    let folder = Folder::with(&format!("in/{name}.json"), document(&[process]));
    (folder, name)
}

fn no_name_steers_the_terminal() {
    let (folder, name) = steering_trace();
    folder.write(&format!("bad/{name}.db"), "");
    let mut other = Recorder::new();
    other.range("op", |run| _ = run.kernel("k", 1));
    folder.write("other", other.json());
    for words in [
        "analyze in --all --by source,operator,layer,shape,kernel,rank",
        "analyze in --format json",
        "analyze in --format html",
        "analyze bad",
        "summary in",
        "diff other in --threshold 0",
        "diff other in --format json",
        "export in --format folded -o -",
    ] {
        let ran = folder.run(words);
        let said = ran.stdout + &ran.stderr;
        assert!(
            said.contains("202e") && !said.contains(STEERING),
            "{words}: {said:?}"
        );
    }
    assert_eq!(folder.analyze("in").0["kernels"][0]["name"], name);
}

fn an_export_does_not_steer_the_terminal() {
    let (folder, _) = steering_trace();
    for (format, expected) in [("json", r"a\u202e"), ("rocpd", "the export is not text")] {
        let words = shell_words::join([OPTRACE, "export", "in", "--format", format, "-o", "-"]);
        // `TERM=dumb` keeps the progress bar away.
        let command = duct::cmd!("script", "-qc", words, "/dev/null").env("TERM", "dumb");
        let seen = run(&command.dir(folder.path(""))).stdout;
        assert_has(&seen, expected);
        assert!(!seen.contains(STEERING), "{seen:?}");
    }
}
