//! Tests of `optrace profile`.

mod fake_gpu;
mod gpu;
mod launcher;
mod rocpd;
mod tiers;

pub fn all() -> Vec<libtest_mimic::Trial> {
    [
        fake_gpu::all,
        gpu::all,
        launcher::all,
        rocpd::all,
        tiers::all,
    ]
    .iter()
    .flat_map(|all| all())
    .collect()
}
