//! Tests of the commands that read traces.

mod acceptance;
mod analysis_db;
mod chrome;
mod collections;
mod counters;
mod csv;
mod devices;
mod diff;
mod diff_steps;
mod export;
mod fixtures;
mod flat_pair;
mod html;
mod json;
mod leaks;
mod nsys;
mod parquet;
mod passed_over;
mod places;
mod ranks;
mod rocpd;
mod roofline;
mod running_job;
mod samples;
mod scale;
mod sheets;
mod steps;
mod summary;
mod support;
mod threads;
mod views;

pub fn all() -> Vec<libtest_mimic::Trial> {
    [
        acceptance::all,
        analysis_db::all,
        chrome::all,
        collections::all,
        counters::all,
        csv::all,
        devices::all,
        diff::all,
        diff_steps::all,
        export::all,
        flat_pair::all,
        html::all,
        json::all,
        leaks::all,
        nsys::all,
        parquet::all,
        passed_over::all,
        places::all,
        ranks::all,
        running_job::all,
        rocpd::all,
        roofline::all,
        samples::all,
        scale::all,
        sheets::all,
        steps::all,
        summary::all,
        threads::all,
        views::all,
    ]
    .iter()
    .flat_map(|all| all())
    .collect()
}
