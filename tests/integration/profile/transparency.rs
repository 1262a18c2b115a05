//! Tools that inspect, trace, copy or pickle what optrace wraps.

pub fn all() -> Vec<libtest_mimic::Trial> {
    Vec::new()
}
