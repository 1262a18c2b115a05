//! CUPTI beside the program's own users of it.

pub fn all() -> Vec<libtest_mimic::Trial> {
    Vec::new()
}
