//! Recording without a C++ compiler.

pub fn all() -> Vec<libtest_mimic::Trial> {
    Vec::new()
}
