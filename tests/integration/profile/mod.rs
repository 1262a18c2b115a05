//! Tests of `optrace profile`.

mod attribution;
mod causes;
mod commands;
mod continuous;
mod counters;
mod courtesies;
mod emit;
mod fake_gpu;
mod fallback;
mod gpu;
mod late;
mod launcher;
mod layouts;
mod limits;
mod losses;
mod memory;
mod model;
mod parquet;
pub mod recorded;
mod rocm;
mod rocpd;
mod roofs;
mod secrets;
mod sharing;
mod shortcuts;
mod tasks;
mod tiers;
mod transparency;
mod unpatched;
mod windows;

pub fn all() -> Vec<libtest_mimic::Trial> {
    [
        attribution::all,
        causes::all,
        commands::all,
        continuous::all,
        courtesies::all,
        emit::all,
        counters::all,
        fake_gpu::all,
        fallback::all,
        gpu::all,
        late::all,
        launcher::all,
        layouts::all,
        losses::all,
        memory::all,
        model::all,
        parquet::all,
        rocm::all,
        rocpd::all,
        shortcuts::all,
        limits::all,
        tasks::all,
        transparency::all,
        roofs::all,
        secrets::all,
        sharing::all,
        tiers::all,
        unpatched::all,
        windows::all,
    ]
    .iter()
    .flat_map(|all| all())
    .collect()
}
