//! The Python package, straight from the checkout. `.ci/release wheel` runs the same script on the wheel.

use crate::support::{Out, PYTHON, run, script, with_package};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing: load_gives_tables_and_the_page]
}

fn load_gives_tables_and_the_page() {
    let out = Out::new();
    let command = duct::cmd!(&*PYTHON, script("python_package.py"), out.path());
    let ran = run(&with_package(command));
    assert!(ran.status == 0 && ran.stdout == "460\n", "{ran:#?}");
}
