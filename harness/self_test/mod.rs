//! Proof that the harness can fail: faults planted in what the real profiler recorded.

mod faults;
mod recording;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::evidence::{self, Evidence};
use crate::findings::Findings;
use crate::gates::Gate;
use crate::history::History;
use crate::judge::Verdict;
use crate::outcome::{Outcome, Status};
use crate::plan::{Device, Plan};
use crate::run::{Sweep, interrupt};
use faults::{FAULTS, Fault};
use optrace::support::cache::Files;
use optrace::support::terminal::count;
use recording::Recording;

macro_rules! golden {
    ($($name:literal),+) => {
        &[$(($name, include_bytes!(concat!("../../golden/cuda/", $name, ".gz")))),+]
    };
}

/// Both sides of a run on a real GPU, for machines that have none.
const GOLDEN: &Files = golden![
    "plan.json",
    "failures.json",
    "reference.jsonl",
    "profiled.jsonl",
    "profile/results.db"
];

/// What became of one kind of fault.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Planting {
    pub fault: String,
    pub result: Catch,
    pub detail: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Catch {
    Caught,
    Missed,
    /// A case without the fault did not pass either.
    Collateral,
    /// No case had a place for it.
    NotPlanted,
}

impl Catch {
    pub fn name(self) -> &'static str {
        match self {
            Self::Caught => "caught",
            Self::Missed => "MISSED",
            Self::Collateral => "COLLATERAL",
            Self::NotPlanted => "NOT PLANTED",
        }
    }
}

type Names = BTreeSet<String>;

/// `sweep` has run, and `clean` is its outcome.
pub fn run(sweep: &Sweep, clean: &Outcome) -> Result<Vec<Planting>> {
    let own = attempts(sweep.folder, sweep.plan)?;
    let golden = match sweep.plan.setup.device {
        Device::Cpu => Some(golden(&sweep.session.path("tmp/golden"))?),
        Device::Cuda | Device::Rocm => None,
    };
    let mut plantings = Vec::new();
    for fault in &FAULTS {
        interrupt::check()?;
        plantings.push(match golden.as_ref().filter(|_| fault.needs_kernels) {
            Some(golden) => plant(fault, golden, " of the golden GPU recording"),
            None => plant(fault, &own, ""),
        });
    }
    plantings.push(crash(sweep, clean)?);
    Ok(plantings)
}

/// Each attempt that ran to its end, with the cases that passed in it.
fn attempts(folder: &Path, plan: &Plan) -> Result<Vec<(Evidence, Names)>> {
    let mut all = Vec::new();
    evidence::read_each(folder, plan, |_, evidence| {
        let passed = names(&Findings::of(&evidence), |verdict| {
            *verdict == Verdict::Pass
        });
        if !passed.is_empty() {
            all.push((evidence, passed));
        }
    })?;
    Ok(all)
}

fn golden(folder: &Path) -> Result<Vec<(Evidence, Names)>> {
    fs::create_dir_all(folder.join(evidence::PROFILE_FOLDER))?;
    for (name, packed) in GOLDEN {
        let mut file = File::create(folder.join(name))?;
        io::copy(&mut flate2::read::GzDecoder::new(*packed), &mut file)
            .context("cannot unpack the golden recording")?;
    }
    attempts(folder, &evidence::read_plan(folder)?)
}

fn names(findings: &Findings, is_wanted: impl Fn(&Verdict) -> bool) -> Names {
    let wanted = findings
        .judged
        .iter()
        .filter(|(_, judgement)| is_wanted(&judgement.verdict));
    wanted.map(|(name, _)| name.clone()).collect()
}

fn plant(fault: &Fault, attempts: &[(Evidence, Names)], place: &str) -> Planting {
    let mut tally = Tally::default();
    for (clean, passed) in attempts {
        let mut evidence = clean.clone();
        let victims = (fault.plant)(&mut Recording::new(&mut evidence, passed));
        let findings = Findings::of(&evidence);
        let mut failed = names(&findings, |verdict| matches!(verdict, Verdict::Fail(_)));
        let breached = |gate: Gate| findings.faults.iter().any(|breach| breach.gate == gate);
        if !fault.gate.is_none_or(breached) {
            failed.clear();
        }
        tally.add(
            victims,
            passed,
            &failed,
            &names(&findings, |verdict| *verdict == Verdict::Pass),
        );
    }
    tally.planting(fault.name, place)
}

/// A real segfault under the profiler, with a case before it and one after that must still pass.
fn crash(sweep: &Sweep, clean: &Outcome) -> Result<Planting> {
    let passed: Names = clean
        .with_status(Status::Pass)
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
    let crashing = Sweep {
        plan: &plan,
        folder: &sweep.session.path("self-test"),
        crash_in: victim.as_deref(),
        ..*sweep
    };
    if let Some(breach) = crashing.run(&mut history) {
        anyhow::bail!(breach.message);
    }
    let outcome = history.outcome(&plan, |_| String::new());
    let with = |status| {
        outcome
            .with_status(status)
            .map(|case| case.name.clone())
            .collect()
    };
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
    use super::*;

    fn results(faults: &[Fault]) -> Vec<Planting> {
        let folder = tempfile::tempdir().unwrap();
        let golden = golden(folder.path()).unwrap();
        faults
            .iter()
            .map(|fault| plant(fault, &golden, ""))
            .collect()
    }

    #[test]
    fn every_fault_is_caught_in_a_gpu_recording() {
        for planting in results(&FAULTS) {
            assert_eq!(planting.result, Catch::Caught, "{planting:?}");
        }
    }

    #[test]
    fn the_self_test_can_fail_in_each_way() {
        let fault = |plant| Fault { plant, ..FAULTS[0] };
        let plantings = results(&[
            fault(|recording| recording.in_some_cases(|_, _| Some(()))),
            fault(|recording| (FAULTS[0].plant)(recording).into_iter().skip(1).collect()),
            fault(|_| Names::new()),
        ]);
        let results: Vec<_> = plantings.iter().map(|planting| planting.result).collect();
        assert_eq!(
            results,
            [Catch::Missed, Catch::Collateral, Catch::NotPlanted]
        );
    }
}
