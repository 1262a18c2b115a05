//! Tests of `optrace-coverage`.

mod baseline;
mod check;
mod compute;
mod damage;
mod database;
mod faults;
mod fields;
mod gates;
mod harness;
mod library;
mod methods;
mod nightly;
mod nvtx;
mod programs;
mod recipes;
pub mod recording;
mod reports;
mod rocm;
mod scenario_programs;
mod scenarios;
mod schedulers;
mod shards;
mod specs;
mod variants;

pub fn all() -> Vec<libtest_mimic::Trial> {
    [
        baseline::all,
        check::all,
        compute::all,
        damage::all,
        database::all,
        faults::all,
        fields::all,
        gates::all,
        harness::all,
        library::all,
        methods::all,
        nightly::all,
        nvtx::all,
        programs::all,
        recipes::all,
        reports::all,
        rocm::all,
        scenario_programs::all,
        scenarios::all,
        schedulers::all,
        shards::all,
        variants::all,
        specs::all,
    ]
    .iter()
    .flat_map(|all| all())
    .collect()
}
