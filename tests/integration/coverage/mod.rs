//! Tests of `optrace-coverage`.

mod damage;
mod gates;
mod harness;
pub mod recording;

pub fn all() -> Vec<libtest_mimic::Trial> {
    [damage::all, gates::all, harness::all]
        .iter()
        .flat_map(|all| all())
        .collect()
}
