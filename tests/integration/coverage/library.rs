//! `--import`, `--namespace`, and a user's own recipes.

use std::fs;

use rusqlite::Connection;

use crate::coverage::harness::{harness, judge, replayed};
use crate::coverage::recording::Judged;
use crate::support::{COVERAGE, Out, assert_has, project, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        a_librarys_operators_are_judged_and_its_import_hides_nothing,
        a_wrong_module_or_namespace_is_named, a_line_for_no_operator_gets_the_nearest_names]
}

fn a_line_for_no_operator_gets_the_nearest_names() {
    let folder = Out::new();
    let file = folder.path().join("own.toml");
    let line = r#""aten::adddmm@wide" = { inputs = [], call = "" }"#;
    fs::write(&file, format!("schema = 1\n[overloads]\n{line}\n")).unwrap();
    let ran = run(&harness(&["--recipes", file.to_str().unwrap(), "--list"]));
    assert_eq!(ran.status, 2);
    assert_has(
        &ran.stderr,
        "line 3: there is no operator torch.ops.aten.adddmm",
    );
    assert_has(&ran.stderr, "The nearest names are torch.ops.aten.addmm,");
    assert_eq!(run(&replayed(&["--import", "alone"])).status, 2);
}

fn a_wrong_module_or_namespace_is_named() {
    for (flags, cause) in [
        (
            &["--namespace", "prism"][..],
            "The nearest names are prims,",
        ),
        (
            &["--namespace", "a", "--import", "absent"],
            "No module named 'absent'",
        ),
    ] {
        let ran = run(&harness(flags));
        assert_eq!(ran.status, 2);
        assert_has(&ran.stderr, cause);
    }
}

fn a_librarys_operators_are_judged_and_its_import_hides_nothing() {
    let folder = Out::new();
    let [recipes, kept] =
        ["own.toml", "kept"].map(|it| folder.path().join(it).display().to_string());
    let lines = r#"schema = 1
        [overloads]
        "own::picky" = { inputs = ["x = make.uniform([91])"], call = "x" }
        "own::scale@wide" = { inputs = ["x = make.uniform([3, 500])"], call = "x, 2.0" }"#;
    fs::write(&recipes, lines).unwrap();
    let module = project("tests/integration/coverage/own_operators.py");
    let flags = [
        "--import",
        module.to_str().unwrap(),
        "--namespace",
        "own",
        "--recipes",
        &recipes,
    ];
    let judged = judge(
        folder.path(),
        &[&flags[..], &["--coverage-all", "--keep", &kept]].concat(),
    );
    assert_eq!(
        (judged.status, judged.release()),
        (0, "inconclusive"),
        "{}",
        judged.text
    );
    let passed =
        ["picky", "scale", "scale@wide", "shift.by"].map(|it| format!("torch.ops.own.{it}"));
    assert_eq!(judged.names("PASS"), passed);
    assert_eq!(
        judged.case("torch.ops.own.elsewhere")["skip_category"],
        "other_backend"
    );
    assert_has(
        &judged.report["not_checked"].to_string(),
        "own_operators.py is imported",
    );
    assert_eq!(
        run(&harness(&["--resume", &kept, "--recipes", &recipes])).status,
        0
    );

    let files = optrace::support::files::files_under(kept.as_ref()).unwrap();
    let file = files
        .iter()
        .find(|it| it.extension().is_some_and(|it| it == "db"));
    let database = Connection::open(file.unwrap()).unwrap();
    let query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name LIKE 'rocpd_event%'";
    let events: String = database.query_row(query, [], |row| row.get(0)).unwrap();
    let damaged = |from: &str, to: &str| {
        let change = format!("UPDATE `{events}` SET extdata = replace(extdata, ?1, ?2)");
        database.execute(&change, [from, to]).unwrap();
        Judged::of(|report| duct::cmd!(COVERAGE, "--judge", &kept, "--report-json", report))
    };
    let judged = damaged(r#""by""#, r#""other""#);
    judged.assert_fails_only(&passed[3], "overload");
    assert_has(
        judged.case(&passed[3])["rerun"].as_str().unwrap(),
        "own_operators.py --namespace own",
    );
    assert_eq!(
        damaged("optrace.end import", "another").gates(),
        ["no_failures", "process"]
    );
}
