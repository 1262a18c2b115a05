//! The Python package, straight from the checkout. `.ci/release wheel` runs the same script on the wheel.

use std::path::Path;

use crate::support::{OPTRACE, Out, PYTHON, project, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing: load_gives_tables_and_the_page]
}

fn load_gives_tables_and_the_page() {
    let out = Out::new();
    let folder = Path::new(OPTRACE).parent().unwrap().display();
    let command = duct::cmd!(&*PYTHON, script("python_package.py"), out.path())
        .env(
            "PATH",
            format!("{folder}:{}", std::env::var("PATH").unwrap()),
        )
        .env("PYTHONPATH", project("python"));
    let ran = run(&command);
    assert!(ran.status == 0 && ran.stdout == "460\n", "{ran:#?}");
}
