//! What `optrace profile` does around a run: scripts, folders' names, exports, and a run inside another.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use duct::Expression;
use serde_json::json;

use crate::support::{Analysis, OPTRACE, Out, PYTHON, assert_has, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        a_script_gets_a_python_unless_it_names_its_own,
        the_folders_name_takes_the_rank_the_host_and_variables,
        a_run_inside_another_is_named_by_both,
        bash_completes_commands_and_flags,
    ];
    all.extend(tests![Program("script"): a_run_ends_with_its_exports_and_the_first_screen]);
    all
}

fn optrace(out: &Out, words: &str) -> Expression {
    duct::cmd(OPTRACE, shell_words::split(words).unwrap()).dir(out.path())
}

fn path() -> String {
    let folder = Path::new(&*PYTHON).parent().unwrap();
    format!("{}:/usr/bin:/bin", folder.display())
}

fn a_script_gets_a_python_unless_it_names_its_own() {
    let out = Out::new();
    let write = |name, text, mode| {
        fs::write(out.path().join(name), text).unwrap();
        fs::set_permissions(out.path().join(name), fs::Permissions::from_mode(mode)).unwrap();
    };
    let printed = |words| run(&optrace(&out, words).env("PATH", path())).stdout;
    let python = "import sys; print(sys.argv[1:])";
    write("plain.py", python, 0o644);
    write("executable.py", python, 0o755);
    write("own.py", "#!/bin/sh\necho a shell", 0o755);
    assert_eq!(printed("profile plain.py -o x"), "['-o', 'x']\n");
    assert_eq!(printed("profile ./executable.py"), "[]\n");
    assert_eq!(printed("profile ./own.py"), "a shell\n");
    assert_eq!(run(&optrace(&out, "profile absent.py")).status, 127);
    let without = run(&optrace(&out, "profile plain.py").env("PATH", "/nowhere"));
    assert_has(&without.stderr, "no python or python3 to run plain.py");
}

fn the_folders_name_takes_the_rank_the_host_and_variables() {
    let out = Out::new();
    let command = optrace(&out, "profile -o %env{JOB}%/5%_%hostname%_%rank% touch ran");
    let refused = run(&command.env_remove("JOB"));
    assert_has(&refused.stderr, "needs the variable JOB");
    assert!(refused.status == 1 && out.files().is_empty());
    run(&command.env("JOB", "%rank%").env("RANK", "3"));
    let host = duct::cmd!("uname", "-n").read().unwrap();
    assert!(out.path().join(format!("%rank%/5%_{host}_3")).is_dir());
}

fn a_run_inside_another_is_named_by_both() {
    let out = Out::new();
    let inner = shell_words::quote(OPTRACE);
    let said = run(&optrace(
        &out,
        &format!("profile -o a {inner} profile -o b true"),
    ))
    .stderr;
    let [a, b] = ["a", "b"].map(|name| out.path().join(name).display().to_string());
    assert_has(&said, &format!("is recorded in {b}, and not in {a}"));
    assert_has(&said, &format!("are recorded in {b}, and not here"));
    assert_eq!(said.matches("nothing was recorded").count(), 1, "{said}");
    assert_eq!(fs::read_dir(a).unwrap().count(), 0);
}

fn bash_completes_commands_and_flags() {
    let lines = r#"source <("$0" completions bash)
        COMP_WORDS=(optrace ana) COMP_CWORD=1; _optrace optrace ana optrace; echo "$COMPREPLY"
        COMP_WORDS=(optrace profile --stand) COMP_CWORD=2; _optrace optrace --stand profile; echo "$COMPREPLY""#;
    let printed = run(&duct::cmd!("bash", "-c", lines, OPTRACE)).stdout;
    assert_eq!(printed, "analyze\n--standby\n");
}

/// The script gives itself a rank, as a launcher below optrace would.
fn a_run_ends_with_its_exports_and_the_first_screen() {
    let (out, file) = (Out::new(), script("one_operator.py"));
    let flags =
        "profile -o out%rank% -f csv json,pftrace html -D --summary-output-file all -- env RANK=1";
    let words = [
        vec![OPTRACE],
        flags.split(' ').collect(),
        vec![&PYTHON, file.to_str().unwrap()],
    ];
    let command = duct::cmd!(
        "script",
        "-qec",
        shell_words::join(words.concat()),
        "/dev/null"
    );
    let ran = run(&command.env("TERM", "dumb").dir(out.path()));
    assert_eq!(ran.status, 0, "{ran:#?}");
    for part in [
        "all ranks are in the folder of rank 0",
        "aten::sin",
        "Ledger: ",
    ] {
        assert_has(&ran.stdout, part);
    }
    let folder = out.path().join("out0");
    let mut entries = fs::read_dir(&folder).unwrap().map(|it| it.unwrap().path());
    let exports = entries.find(|it| it.is_dir()).unwrap();
    for name in [
        "csv",
        "trace_results.json",
        "trace_results.pftrace",
        "analysis.html",
    ] {
        assert!(exports.join(name).exists(), "{name}");
    }
    assert_has(
        &fs::read_to_string(exports.join("trace_all.txt")).unwrap(),
        "aten::sin",
    );
    for path in [&folder, &exports.join("csv")] {
        assert_eq!(Analysis::of(path).at(&["aten::sin"])["calls"], json!(1));
    }
}
