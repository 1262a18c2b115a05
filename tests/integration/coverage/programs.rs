//! `--program` on the CPU: a real run, and then its databases damaged.

use std::fs;
use std::path::Path;

use rusqlite::Connection;

use crate::coverage::harness::{harness, judge};
use crate::support::{Out, PYTHON, assert_has, location, rows, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_program_passes_and_each_damage_fails,
        a_program_with_its_own_profiler_is_refused,
    ]
}

const SCRIPT: &str = "own_program.py";

fn regions_of(name: &str) -> String {
    format!("(SELECT event_id FROM regions WHERE extdata LIKE '%{name}:#%' LIMIT 1)")
}

/// Damages the database that has this operator, and returns what puts it back.
fn damage(kept: &Path, operator: &str, sql: Option<&str>) -> impl FnOnce() + use<> {
    let files = fs::read_dir(kept.join("profile")).unwrap();
    let has_it = |file: &std::path::PathBuf| {
        let sql = format!("SELECT 'yes' FROM {}", regions_of(operator));
        !rows(&Connection::open(file).unwrap(), &sql).is_empty()
    };
    let file = files.map(|it| it.unwrap().path()).find(has_it).unwrap();
    let whole = fs::read(&file).unwrap();
    if let Some(sql) = sql {
        let database = Connection::open(&file).unwrap();
        let suffix = rows(
            &database,
            "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'",
        );
        let sql = sql
            .replace('$', &suffix[0])
            .replace('?', &regions_of(operator));
        assert!(database.execute(&sql, []).unwrap() > 0);
    } else {
        fs::remove_file(&file).unwrap();
    }
    move || fs::write(file, whole).unwrap()
}

fn a_program_passes_and_each_damage_fails() {
    let out = Out::new();
    let (counter, kept) = (out.path().join("counter"), out.path().join("kept"));
    fs::write(&counter, "").unwrap();
    let words = [Path::new(&*PYTHON), &script(SCRIPT), &counter].map(|it| it.display().to_string());
    let folder = kept.to_str().unwrap();
    let judged = judge(
        out.path(),
        &["--program", &shell_words::join(words), "--keep", folder],
    );
    let names = [
        "program",
        "program.child1",
        "program.child2",
        "program.child3",
    ];
    assert_eq!(
        (judged.status, judged.names("PASS")),
        (0, names.into()),
        "{}",
        judged.text
    );
    assert_eq!(judged.case("program")["kind"], "program");
    assert_eq!(judged.report["release"]["verdict"], "inconclusive");
    for part in [
        "the program's results",
        "`first`",
        "runs: aten::sin (own_program.py:",
    ] {
        assert_has(&judged.report["not_checked"].to_string(), part);
    }
    assert!(
        !judged.report["not_checked"]
            .to_string()
            .contains("optrace.worker")
    );

    let lose = Some("DELETE FROM rocpd_region$ WHERE event_id = ?");
    let edit = |old, new| {
        format!("UPDATE rocpd_event$ SET extdata = replace(extdata, '{old}', '{new}') WHERE id = ?")
    };
    let (rename, misplace) = (
        edit("aten::tanh", "aten::tan"),
        edit("nn.Module.Tanh", "nn.Module.ReLU"),
    );
    let relabel = edit("\"layer\":\"1\"", "\"layer\":\"0\"");
    let promote =
        "INSERT INTO rocpd_metadata$ (tag, value) VALUES ('optrace.worker', 'DataLoader')";
    let slow_clock = "UPDATE rocpd_region$ SET start = start / 2, end = end / 2";
    let place = format!(
        "at aten::tanh, in the layer 1, at {}",
        location(SCRIPT, "model(batch)")
    );
    for (operator, sql, case, reason) in [
        ("aten::tanh", lose, "program", &*place),
        ("aten::tanh", Some(&*rename), "program", &*place),
        (
            "aten::tanh",
            Some(&*misplace),
            "program",
            "the wrong frames",
        ),
        (
            "nn.Module.Tanh.forward",
            Some(&*relabel),
            "program",
            "the layer `0` in place of `1`",
        ),
        (
            "aten::tanh",
            Some(promote),
            "program",
            "the tag of a worker",
        ),
        (
            "aten::cos",
            Some(slow_clock),
            "program.child1",
            "the program ran from",
        ),
        ("aten::cos", lose, "program.child1", "at aten::cos"),
        (
            "aten::cos",
            None,
            "program.child1",
            "no trace of this process",
        ),
    ] {
        let mend = damage(&kept, operator, sql);
        let judged = judge(out.path(), &["--judge", folder]);
        assert_eq!(
            (judged.status, judged.names("FAIL")),
            (1, vec![case]),
            "{}",
            judged.text
        );
        assert_has(&judged.text, reason);
        mend();
    }

    // A profiler that takes one module for another does so in every marker.
    let everywhere =
        "UPDATE rocpd_event$ SET extdata = replace(extdata, 'Module.Tanh', 'Module.ReLU')";
    let _ = damage(&kept, "aten::tanh", Some(everywhere));
    let reason = "the markers of modules `Sequential ReLU` in place of `Sequential Tanh`";
    assert_has(&judge(out.path(), &["--judge", folder]).text, reason);
}

fn a_program_with_its_own_profiler_is_refused() {
    let code = "import torch\nwith torch.profiler.profile(): pass";
    let ran = run(&harness(&[
        "--program",
        &shell_words::join([&PYTHON, "-c", code]),
    ]));
    assert_eq!(ran.status, 2);
    assert_has(
        &ran.stderr,
        "a profiler of its own: torch.profiler.profile, at <string>:2",
    );
}
