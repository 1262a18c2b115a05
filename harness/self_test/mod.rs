//! Proof that the harness can fail: faults planted in the files that the real profiler left.

mod draft;
mod edits;
mod faults;
mod mutations;
mod whole;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use optrace::support::cache::Files;
use optrace::support::terminal::{count, say};
use rayon::prelude::*;
use tempfile::TempDir;

use crate::evidence::{Evidence, Rules};
use crate::judge::{Findings, History};
use crate::model::{
    CaseResult, Catch, Device, Family, Gate, Outcome, Plan, Planting, Status, Tool,
};
use crate::run::{folder, interrupt};
use crate::sweep::Attempts;
use crate::{evidence, gate};
use draft::Draft;
use edits::Copy;
use faults::{FAULTS, Fault};

/// Both sides of two runs on a real GPU. Between them they have every field.
const GOLDEN: [&Files; 2] = [
    include!(concat!(env!("OUT_DIR"), "/golden_cuda.rs")),
    include!(concat!(env!("OUT_DIR"), "/golden_scenarios.rs")),
];

type Names = BTreeSet<String>;

/// `outcome` is that of the attempts in `folder`. With `sweep`, which ran them, a crash is tried too.
pub fn add_to(outcome: &mut Outcome, folder: &Path, plan: &Plan, sweep: Option<&Attempts>) {
    if !gate::is_clean(outcome) {
        return say(
            "optrace-coverage: the self-test needs a clean run first, so it planted nothing",
        );
    }
    let planted = plant_all(folder, plan).and_then(|mut plantings| {
        plantings.extend(sweep.map(|sweep| crash(sweep, outcome)).transpose()?);
        Ok(plantings)
    });
    match planted.context("the self-test stopped") {
        Ok(plantings) => outcome.self_test = plantings,
        Err(error) => outcome
            .faults
            .push(Gate::Complete.breach(format!("{error:#}"))),
    }
}

/// An attempt that ran to its end.
struct Sound {
    evidence: Evidence,
    /// The folder of the profiler's files.
    profile: PathBuf,
    passed: Names,
}

fn plant_all(run: &Path, plan: &Plan) -> Result<Vec<Planting>> {
    let (own, device, scratch) = (attempts(run, plan)?, plan.setup.device, TempDir::new()?);
    if plan.setup.method.tool != Tool::Optrace {
        return plant_in_anothers(&own);
    }
    let [sample, scenarios] =
        [0, 1].map(|it| golden(GOLDEN[it], &scratch.path().join(it.to_string())));
    let (sample, scenarios) = (sample?, scenarios?);
    let mut plantings = Vec::new();
    for fault in FAULTS
        .iter()
        .filter(|it| (it.breaks)(plan.setup.promises()))
    {
        interrupt::check()?;
        plantings.push(match fault.needs_kernels && device == Device::Cpu {
            true => plant(fault, &sample, " of the golden GPU recording")?,
            false => plant(fault, &own, "")?,
        });
    }
    // On ROCm, the report lists most fields as unchecked.
    let own = if device == Device::Rocm { &[] } else { &*own };
    let recordings = Vec::from_iter(sample.into_iter().chain(scenarios));
    plantings.extend(mutations::sweep(own, &recordings)?);
    Ok(plantings)
}

/// Only what the profiler promises is damaged, and only in its own files.
fn plant_in_anothers(attempts: &[Sound]) -> Result<Vec<Planting>> {
    let first = attempts
        .first()
        .context("no attempt has a case that passed")?;
    let (promises, has_kernels) = (
        first.evidence.promises(),
        first.evidence.device != Device::Cpu,
    );
    let applies = |it: &&Fault| (it.breaks)(promises) && (has_kernels || !it.needs_kernels);
    let mut plantings = Vec::new();
    for fault in FAULTS.iter().filter(applies) {
        interrupt::check()?;
        plantings.push(plant(fault, attempts, "")?);
    }
    plantings.extend(whole::plant(first)?);
    Ok(plantings)
}

/// Those in which some case passed, the smallest first.
fn attempts(run: &Path, plan: &Plan) -> Result<Vec<Sound>> {
    let read = |(_, attempt): (u32, PathBuf)| {
        let mut evidence = Evidence::read(&attempt, &plan.setup)?;
        if evidence.method.tool != Tool::Optrace {
            draft::number(&mut evidence);
        }
        Ok(Sound {
            passed: names(&Findings::of(&evidence).judged, Status::Pass),
            profile: attempt.join(folder::PROFILE),
            evidence,
        })
    };
    let mut all: Vec<_> = evidence::attempts(run)?
        .into_par_iter()
        .filter(|(_, attempt)| !matches!(evidence::Scenario::attempt_of(attempt), Ok(Some(_))))
        .map(read)
        .collect::<Result<_>>()?;
    all.retain(|attempt| !attempt.passed.is_empty());
    all.sort_by_key(|attempt| attempt.evidence.recording.ranges().count());
    Ok(all)
}

fn golden(files: &Files, run: &Path) -> Result<Vec<Sound>> {
    for (name, packed) in files {
        let file = run.join(name).with_extension("");
        fs::create_dir_all(file.with_file_name(""))?;
        io::copy(
            &mut flate2::read::GzDecoder::new(*packed),
            &mut File::create(file)?,
        )
        .context("cannot unpack the golden recording")?;
    }
    attempts(run, &folder::read_plan(run)?)
}

fn names(cases: &[CaseResult], status: Status) -> Names {
    let wanted = cases.iter().filter(|case| case.status() == status);
    wanted.map(|case| case.name.clone()).collect()
}

fn plant(fault: &Fault, attempts: &[Sound], place: &str) -> Result<Planting> {
    let judge = |attempt: &Sound| {
        let sites = edits::sites(attempt);
        if attempt.evidence.method.tool != Tool::Optrace {
            let draft = Draft::of(&attempt.evidence);
            let victims = fault.plant.apply(&draft, &sites)?;
            return Ok((victims, Findings::of(&draft.finish())));
        }
        let copy = Copy::of(attempt)?;
        let victims = fault.plant.apply(&copy, &sites)?;
        Ok((victims, Findings::of(&copy.read(attempt, Rules::Note)?)))
    };
    let judged: Vec<_> = attempts.par_iter().map(judge).collect::<Result<_>>()?;
    let mut tally = Tally::default();
    for ((victims, findings), attempt) in judged.into_iter().zip(attempts) {
        let mut failed = names(&findings.judged, Status::Fail);
        let breached = |gate: Gate| findings.faults.iter().any(|breach| breach.gate == gate);
        if !fault.gate.is_none_or(breached) {
            failed.clear();
        }
        let passed_now = names(&findings.judged, Status::Pass);
        tally.add(victims, &attempt.passed, &failed, &passed_now);
    }
    Ok(tally.planting(fault.name, place))
}

/// A real segfault under the profiler, with a case before it and one after that must still pass.
fn crash(sweep: &Attempts, clean: &Outcome) -> Result<Planting> {
    let passed: Names = clean
        .with_status(Status::Pass)
        .filter(|case| Family::of(&case.name).is_none())
        .take(3)
        .map(|case| case.name.clone())
        .collect();
    let mut plan = sweep.plan.clone();
    plan.cases.retain(|case| passed.contains(&case.name));
    let victim = plan
        .cases
        .get(plan.cases.len() / 2)
        .map(|case| case.name.clone());
    let mut history = History::default();
    let crashing = Attempts {
        plan: &plan,
        folder: &sweep.session.path("self-test"),
        crash_in: victim.as_deref(),
        ..*sweep
    };
    if let Some(breach) = crashing.run(&mut history) {
        anyhow::bail!(breach.message);
    }
    let outcome = history.outcome(&plan);
    let with = |status| names(&outcome.cases, status);
    let mut tally = Tally::default();
    tally.add(
        victim.into_iter().collect(),
        &passed,
        &with(Status::Fail),
        &with(Status::Pass),
    );
    Ok(tally.planting("a crash under the profiler", ""))
}

#[derive(Default)]
struct Tally {
    victims: usize,
    missed: Vec<String>,
    collateral: Vec<String>,
}

impl Tally {
    /// Exactly the victims must fail, and all else that passed must pass still.
    fn add(&mut self, victims: Names, passed: &Names, fail_now: &Names, pass_now: &Names) {
        self.victims += victims.len();
        self.missed.extend(&victims - fail_now);
        self.collateral.extend(&(passed - &victims) - pass_now);
    }

    fn planting(&self, fault: &str, place: &str) -> Planting {
        let planted = format!("planted in {}{place}", count(self.victims, "case"));
        let (result, detail) = match (self.missed.first(), self.collateral.first()) {
            (Some(first), _) => (
                Catch::Missed,
                format!(
                    "{planted}; {} did not fail, such as {first}",
                    self.missed.len()
                ),
            ),
            (_, Some(first)) => {
                let others = count(self.collateral.len(), "other");
                (
                    Catch::Collateral,
                    format!("{planted}; {others} stopped passing, such as {first}"),
                )
            }
            _ if self.victims == 0 => (
                Catch::NotPlanted,
                "no case has a place for it; select more".to_owned(),
            ),
            _ => (Catch::Caught, planted),
        };
        Planting {
            fault: fault.to_owned(),
            result,
            detail,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::faults::Plant;
    use super::*;

    #[test]
    fn the_self_test_can_fail_in_each_way() {
        let folder = tempfile::tempdir().unwrap();
        let mut golden = golden(GOLDEN[0], folder.path()).unwrap();
        golden.truncate(1);
        let result = |plant| {
            super::plant(&Fault { plant, ..FAULTS[0] }, &golden, "")
                .unwrap()
                .result
        };
        let plants = [
            FAULTS[0].plant,
            Plant::Each(|_, _| Some(Ok(()))),
            Plant::All(|copy, sites| {
                Ok(FAULTS[0]
                    .plant
                    .apply(copy, sites)?
                    .into_iter()
                    .skip(1)
                    .collect())
            }),
            Plant::Each(|_, _| None),
        ];
        use Catch::*;
        assert_eq!(plants.map(result), [Caught, Missed, Collateral, NotPlanted]);
    }
}
