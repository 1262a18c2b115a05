//! Secrets stay out of what optrace writes.

pub fn all() -> Vec<libtest_mimic::Trial> {
    Vec::new()
}
