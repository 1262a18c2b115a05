//! Tests of `optrace-coverage`.

mod attempts;
mod baseline;
mod damage;
mod faults;
mod gates;
mod harness;
mod recipes;
pub mod recording;
mod reports;
mod scenarios;
mod schedulers;
mod shards;

pub fn all() -> Vec<libtest_mimic::Trial> {
    [
        attempts::all,
        baseline::all,
        damage::all,
        faults::all,
        gates::all,
        harness::all,
        recipes::all,
        reports::all,
        scenarios::all,
        schedulers::all,
        shards::all,
    ]
    .iter()
    .flat_map(|all| all())
    .collect()
}
