//! `--report-json`, which `--merge` reads back. `docs/reports.md` describes the fields.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::{Map, json};

use super::Report;
use super::account::Account;
use crate::gate::{self, Advice};
use crate::model::{
    Breach, CaseResult, Checks, Device, Exit, Kind, Library, Method, Outcome, Period, Planting,
    ProfilerIdentity, Selection, Sentinels, Setup, Shard, Signature, Status, Variants, files,
};

const SCHEMA: u32 = 1;

/// The fields that are read back. The others follow from them.
#[derive(Serialize, Deserialize)]
struct Stored {
    seed: u64,
    started: Option<String>,
    duration_ns: Option<u64>,
    library: Option<Library>,
    budget: Option<usize>,
    #[serde(default)]
    variants: Variants,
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
    program: Option<String>,
    signature: Option<Signature>,
    probe_sentinels: Option<Sentinels>,
    faults: Vec<Breach>,
    #[serde(default)]
    checks: Checks,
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
        period,
        tracer,
        stand_in,
        signature,
        probe,
        faults,
        checks,
        cases,
        self_test,
    } = outcome.clone();
    let mut value = json!(Stored {
        seed: setup.seed,
        duration_ns: period.as_ref().map(|it| it.duration_ns),
        started: period.map(|it| it.started),
        library: setup.library,
        budget: setup.budget,
        variants: setup.variants,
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
        program: setup.program,
        signature,
        probe_sentinels: probe,
        faults: gate::distinct(faults),
        checks,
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
    let overhead = outcome.checks.pace().map(|pace| {
        let [own, reference] = pace.added();
        json!({"step_ns": pace.plain_ns, "profiler_ns": own, "torch_profiler_ns": reference, "ratio": pace.ratio()})
    });
    for (field, derived) in [
        ("schema", json!(SCHEMA)),
        ("kernels_checked", json!(setup.device != Device::Cpu)),
        ("promises", json!(setup.method.tool.promised(setup.device))),
        ("not_checked", json!(outcome.unchecked())),
        ("overhead", json!(overhead)),
        ("conclusion", json!(report.conclusion())),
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

/// For a run that ended before it had an outcome.
pub fn render_stop(breach: &Breach, exit: Exit) -> String {
    let value = json!({
        "schema": SCHEMA, "exit_status": exit as u8, "error": breach.message, "failed_gates": [breach],
        "release": {"verdict": Advice::Inconclusive, "reason": breach.message},
        "not_checked": ["everything"], "totals": Totals { pass: 0, fail: 0, skip: 0 }, "cases": [],
    });
    format!("{value:#}\n")
}

#[derive(Deserialize)]
struct Stopped {
    error: Option<String>,
}

/// Also returns the name of the baseline that the report was made with.
pub fn read(path: &Path) -> Result<(Outcome, Option<String>)> {
    if let Some(error) = files::read_versioned_json::<Stopped>(path, SCHEMA)?.error {
        bail!(
            "{} is of a run that judged nothing: {error}",
            path.display()
        );
    }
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
            variants: stored.variants,
            device: stored.device,
            gpu: stored.gpu,
            driver: stored.driver,
            python,
            torch,
            optrace,
            profiler: stored.profiler,
            method: stored.method,
            workload: stored.workload,
            library: stored.library,
            pool: stored.pool,
            selection: stored.selection,
            shard: stored.shard,
            program: stored.program,
        },
        period: (stored.started.zip(stored.duration_ns)).map(|(started, duration_ns)| Period {
            started,
            duration_ns,
        }),
        tracer: stored.tracer,
        stand_in: stored.stand_in,
        signature: stored.signature,
        probe: stored.probe_sentinels,
        faults: stored.faults,
        checks: stored.checks,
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
