//! `--report-json`, which `--merge` reads back. `docs/reports.md` describes the fields.

use std::path::Path;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::Report;
use super::account::Account;
use crate::gate;
use crate::model::{
    Breach, CaseResult, Device, Kind, Method, Outcome, Planting, ProfilerIdentity, Selection,
    Sentinels, Setup, Shard, Signature, Status, files,
};

const SCHEMA: u32 = 1;

/// The fields that are read back. The others follow from them.
#[derive(Serialize, Deserialize)]
struct Stored {
    seed: u64,
    budget: Option<usize>,
    device: Device,
    gpu: Option<String>,
    driver: Option<String>,
    tracer: Option<String>,
    #[serde(default)]
    stand_in: bool,
    #[serde(flatten)]
    method: Method,
    versions: Versions,
    profiler: Option<ProfilerIdentity>,
    workload: Option<String>,
    baseline: Option<String>,
    pool: usize,
    selection: Selection,
    shard: Option<Shard>,
    signature: Option<Signature>,
    probe_sentinels: Option<Sentinels>,
    faults: Vec<Breach>,
    totals: Totals,
    self_test: Vec<Planting>,
    cases: Vec<CaseResult>,
}

#[derive(Serialize, Deserialize)]
struct Versions {
    optrace: String,
    python: String,
    torch: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Totals {
    pass: usize,
    fail: usize,
    skip: usize,
}

impl Totals {
    fn of(outcome: &Outcome) -> Self {
        let [pass, fail, skip] = Status::ALL.map(|status| outcome.with_status(status).count());
        Self { pass, fail, skip }
    }
}

pub fn render(report: &Report) -> String {
    let outcome = &report.outcome;
    let Outcome {
        setup,
        tracer,
        stand_in,
        signature,
        probe,
        faults,
        cases,
        self_test,
    } = outcome.clone();
    let mut value = json!(Stored {
        seed: setup.seed,
        budget: setup.budget,
        device: setup.device,
        gpu: setup.gpu,
        driver: setup.driver,
        tracer,
        stand_in,
        method: setup.method,
        versions: Versions {
            optrace: setup.optrace,
            python: setup.python,
            torch: setup.torch
        },
        profiler: setup.profiler,
        workload: setup.workload,
        baseline: report.comparison.baseline.clone(),
        pool: setup.pool,
        selection: setup.selection,
        shard: setup.shard,
        signature,
        probe_sentinels: probe,
        faults: gate::distinct(faults),
        totals: Totals::of(outcome),
        self_test,
        cases,
    });
    let sentinels = outcome.sentinels().by_location();
    let sentinels: Map<_, _> = sentinels
        .map(|(location, count)| (location.to_owned(), count.into()))
        .collect();
    let coverage = json!({
        "overloads": Account::of_overloads(report),
        "own_kernel": Account::of(report, |case| case.own_kernel),
        "others": Account::of(report, |case| case.kind != Kind::Aten),
    });
    for (field, derived) in [
        ("schema", json!(SCHEMA)),
        ("kernels_checked", json!(setup.device != Device::Cpu)),
        ("not_checked", json!(setup.method.unchecked(setup.device))),
        ("tier", json!(outcome.tier())),
        ("sentinels", json!(sentinels)),
        ("coverage", coverage),
        ("changes", json!(report.comparison)),
        ("failed_gates", json!(report.breaches)),
        ("release", json!(report.release)),
        ("exit_status", json!(report.exit() as u8)),
    ] {
        value[field] = derived;
    }
    format!("{value:#}\n")
}

/// Also returns the name of the baseline that the report was made with.
pub fn read(path: &Path) -> Result<(Outcome, Option<String>)> {
    let stored: Stored = files::read_versioned_json(path, SCHEMA)?;
    let Versions {
        optrace,
        python,
        torch,
    } = stored.versions;
    let outcome = Outcome {
        setup: Setup {
            seed: stored.seed,
            budget: stored.budget,
            device: stored.device,
            gpu: stored.gpu,
            driver: stored.driver,
            python,
            torch,
            optrace,
            profiler: stored.profiler,
            method: stored.method,
            workload: stored.workload,
            pool: stored.pool,
            selection: stored.selection,
            shard: stored.shard,
        },
        tracer: stored.tracer,
        stand_in: stored.stand_in,
        signature: stored.signature,
        probe: stored.probe_sentinels,
        faults: stored.faults,
        cases: stored.cases,
        self_test: stored.self_test,
    };
    let file = path.display();
    ensure!(
        Totals::of(&outcome) == stored.totals,
        "{file} is damaged: `totals` does not match its cases, which are {}",
        outcome.totals()
    );
    Ok((outcome, stored.baseline))
}
