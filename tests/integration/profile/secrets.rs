//! Secrets stay out of what optrace writes.

use std::fs;

use crate::support::{Out, PYTHON, assert_has, rows, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing: the_database_and_the_messages_hold_no_secret]
}

fn the_database_and_the_messages_hold_no_secret() {
    let (out, program) = (Out::new(), script("one_operator.py"));
    let arguments = [
        "--hf-token",
        "hush one hush",
        "--db=postgres://me:hush@host/db",
        "--max-tokens",
        "100",
    ];
    // The isolated Python is not recorded, so a warning quotes its command.
    let both = r#""$0" "$@" && "$0" -I -c 'import time, torch; time.sleep(3)' --api_key=hush"#;
    let command = ["sh", "-c", both, &PYTHON, program.to_str().unwrap()];
    let ran = run(&out.profile(&[&command[..], &arguments].concat()));
    assert_has(&ran.stderr, "--api_key=***)");
    assert!(!ran.stderr.contains("hush"), "{ran:#?}");

    let mut commands = String::new();
    for file in out.files() {
        let bytes = fs::read(&file).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains("hush"));
        let database = rusqlite::Connection::open(file).unwrap();
        commands += &rows(&database, "SELECT command FROM processes")[0];
    }
    assert_has(
        &commands,
        "one_operator.py --hf-token *** --db=postgres://me:***@host/db --max-tokens 100",
    );
}
