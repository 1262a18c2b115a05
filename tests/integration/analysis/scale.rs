//! Cost follows the work. `benches/growth.py` measures that; these catch only a gross return.

use std::fs;

use rusqlite::Connection;
use serde_json::json;

use super::fixtures::{Recorder, document};
use super::support::{Folder, perfetto_packets};
use crate::support::{OPTRACE, rows, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing: a_perfetto_file_is_a_fraction_of_its_packets];
    all.extend(tests![Program("python3"):
        many_ranks_go_into_one_database_in_linear_time,
        a_distinct_name_takes_little_memory,
    ]);
    all
}

/// Its seconds of processor time, and its peak of bytes. A child of the tests would start at their peak.
fn usage(folder: &Folder, words: &str) -> [f64; 2] {
    const MEASURE: &str = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print([used.ru_utime + used.ru_stime, used.ru_maxrss * 1024])";
    let arguments = ["-c", MEASURE, OPTRACE].into_iter().chain(words.split(' '));
    let ran = run(&duct::cmd("python3", arguments).dir(folder.path("")));
    assert_eq!(ran.status, 0, "{ran:#?}");
    serde_json::from_str(&ran.stdout).unwrap()
}

fn many_ranks_go_into_one_database_in_linear_time() {
    let export = |ranks: u64| {
        let mut recorder = Recorder::new();
        recorder.range("step", |run| _ = run.kernel("gemm", 10));
        let processes = Vec::from_iter((1..=ranks).map(|pid| recorder.process(pid)));
        let folder = Folder::with("in", document(&processes));
        let [seconds, _] = usage(&folder, "export in --format rocpd -o all.db");
        (seconds, folder)
    };
    let [(few, _), (many, folder)] = [25, 250].map(export);
    assert!(many < 30.0 * few, "{few} s, and then {many} s");
    let database = Connection::open(folder.path("all.db")).unwrap();
    assert_eq!(rows(&database, "PRAGMA integrity_check"), ["ok"]);
    let counts = "SELECT count(*), count(DISTINCT guid) FROM rocpd_kernel_dispatch";
    assert_eq!(rows(&database, counts), ["250|250"]);
    let lengths = "SELECT sum(seq) FROM sqlite_sequence WHERE name LIKE 'rocpd_kernel_dispatch%'";
    assert_eq!(rows(&database, lengths), ["250"]);
}

fn a_distinct_name_takes_little_memory() {
    let [few, many] = [1000, 6000].map(|names: u64| {
        let range = |at: u64| json!({"ph": "X", "cat": "user_annotation", "name": format!("x{at}x"), "pid": 1, "tid": 1, "ts": 2 * at, "dur": 1});
        let trace = json!({"traceEvents": Vec::from_iter((0..names).map(range))});
        let folder = Folder::with("in", trace.to_string());
        let [_, bytes] = usage(&folder, "analyze in -o out.json");
        assert_eq!(folder.read("out.json").matches("\"shapes\": null").count() as u64, names);
        bytes
    });
    let each = (many - few) / 5000.0;
    assert!(each < 3500.0, "a name takes {each} bytes");
}

fn a_perfetto_file_is_a_fraction_of_its_packets() {
    let mut recorder = Recorder::new();
    for call in 1..=3000 {
        let names = "nn.Module.Net.forward/nn.Module.Linear.forward/aten::linear/aten::addmm";
        let marker =
            format!("{names}:#{call}@train.py:4/#1@net.py:9/#1@aten:0/#1@aten.nested:0|torch");
        recorder.range(&marker, |run| _ = run.kernel("gemm", 10));
    }
    let folder = Folder::with("in", recorder.json());
    folder.output("export in --format perfetto -o out");
    let file = fs::read(folder.path("out")).unwrap();
    let packets = perfetto_packets(&file);
    assert!(
        5 * file.len() < packets.len(),
        "{} of {}",
        file.len(),
        packets.len()
    );
    let markers = String::from_utf8_lossy(&packets)
        .matches("@train.py:4")
        .count();
    assert_eq!(markers, 3000);
}
