//! Scopes across tasks, greenlets and threads, and ranges without end.

pub fn all() -> Vec<libtest_mimic::Trial> {
    Vec::new()
}
