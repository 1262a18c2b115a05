//! Reading a folder that a job is still writing into.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde_json::json;

use super::fixtures::training;
use super::support::Folder;
use crate::coverage::recording::Recording;
use crate::support::{Analysis, OPTRACE, PYTHON, assert_has, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_running_job_is_always_read_and_loses_nothing,
        files_and_folders_may_come_and_go,
        a_database_before_its_first_commit_makes_the_trace_partial,
        a_job_between_two_processes_is_partial,
        a_writers_lock_is_waited_for,
    ]
}

const COMMANDS: [&str; 4] = [
    "analyze in",
    "summary in",
    "diff in in",
    "export in --format rocpd -o copy.db",
];

fn wait_for_spool(folder: &Folder) {
    while !fs::read_dir(folder.path("in")).is_ok_and(|mut entries| entries.next().is_some()) {
        std::thread::sleep(Duration::from_millis(5));
    }
}

fn a_running_job_is_always_read_and_loses_nothing() {
    const CHILDREN: u64 = 12;
    let folder = Folder::new();
    let job = duct::cmd!(
        OPTRACE,
        "profile",
        "-o",
        folder.path("in"),
        "--",
        &*PYTHON,
        script("short_children.py"),
        CHILDREN.to_string()
    );
    let job = job.stdin_null().stderr_null().start().unwrap();
    wait_for_spool(&folder);
    let mut failures = Vec::new();
    for words in COMMANDS
        .iter()
        .cycle()
        .take_while(|_| job.try_wait().unwrap().is_none())
    {
        failures.extend(Some(folder.run(words)).filter(|ran| ran.status != 0));
    }
    assert!(failures.is_empty(), "{failures:#?}");
    let analysis = folder.analyze("in");
    assert_eq!(analysis.at(&["aten::neg_"])["calls"], 200 * CHILDREN);
    assert_eq!(analysis.ledger(&["partial"]), json!([false]));
}

fn files_and_folders_may_come_and_go() {
    let folder = Folder::with("in/z_results.json", training(10).json());
    let is_done = AtomicBool::new(false);
    let ran: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                let names = ["in/a.db-journal", "in/log.tmp", "in/step/weights"];
                names.iter().for_each(|name| folder.write(name, "x"));
                names
                    .iter()
                    .for_each(|name| fs::remove_file(folder.path(name)).unwrap());
                fs::remove_dir(folder.path("in/step")).unwrap();
            }
        });
        let ran = COMMANDS
            .iter()
            .cycle()
            .take(40)
            .map(|words| folder.run(words))
            .collect();
        is_done.store(true, Relaxed);
        ran
    });
    assert!(ran.iter().all(|ran| ran.status == 0), "{ran:#?}");
    std::os::unix::fs::symlink("nowhere", folder.path("in/link")).unwrap();
    folder.assert_refused("in", &["link", "No such file"]);
}

fn a_database_before_its_first_commit_makes_the_trace_partial() {
    let folder = Folder::new();
    let wait = "while [ ! -e done ]; do sleep 0.05; done";
    let job = duct::cmd!(
        OPTRACE, "profile", "-o", "in", "--", "timeout", "60", "sh", "-c", wait
    );
    let job = job
        .dir(folder.path(""))
        .stderr_null()
        .unchecked()
        .start()
        .unwrap();
    wait_for_spool(&folder);
    // Later pages can reach the file before the first.
    for content in [None, Some(&[][..]), Some(&[0; 4096])] {
        content.inspect(|bytes| folder.write("in/host_7_results.db", bytes));
        COMMANDS.iter().for_each(|words| drop(folder.output(words)));
        let analysis = folder.analyze("in");
        assert_eq!(analysis.ledger(&["ranges", "partial"]), json!([0, true]));
        assert_has(&analysis.ledger(&["problems"]).to_string(), "still running");
    }
    folder.write("done", "");
    job.wait().unwrap();
    folder.assert_refused("in", &["host_7_results.db", "not a database"]);
}

fn a_job_between_two_processes_is_partial() {
    let folder = Folder::new();
    // Its last step waits until the first process's spool is stored, and then reads its own folder.
    let steps =
        r#""$0" "$1"; while [ -e in/.optrace-spool-*/*-*/ ]; do sleep 0.05; done; "$2" analyze in"#;
    let job = duct::cmd!(
        OPTRACE,
        "profile",
        "-o",
        "in",
        "--",
        "sh",
        "-c",
        steps,
        &*PYTHON,
        script("one_operator.py"),
        OPTRACE
    );
    let ran = run(&job.dir(folder.path("")));
    assert_has(&ran.stdout, "its run may have more processes");
    assert_eq!(folder.analyze("in").ledger(&["partial"]), json!([false]));
}

fn a_writers_lock_is_waited_for() {
    let recording = Recording::unpack();
    let (file, writer) = (recording.file(), recording.database());
    let expected = Analysis::of(&file).ledger(&["kernels"]);
    writer.execute_batch("BEGIN EXCLUSIVE").unwrap();
    let reader = std::thread::spawn(move || Analysis::of(&file).ledger(&["kernels"]));
    // Longer than SQLite's bindings wait by themselves.
    std::thread::sleep(Duration::from_secs(6));
    writer.execute_batch("COMMIT").unwrap();
    assert_eq!(reader.join().unwrap(), expected);
}
