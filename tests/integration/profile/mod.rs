//! Tests of `optrace profile`.

mod attribution;
mod commands;
mod emit;
mod fake_gpu;
mod gpu;
mod launcher;
mod losses;
mod model;
mod recorded;
mod rocpd;
mod tiers;
mod windows;

pub fn all() -> Vec<libtest_mimic::Trial> {
    [
        attribution::all,
        commands::all,
        emit::all,
        fake_gpu::all,
        gpu::all,
        launcher::all,
        losses::all,
        model::all,
        rocpd::all,
        tiers::all,
        windows::all,
    ]
    .iter()
    .flat_map(|all| all())
    .collect()
}
