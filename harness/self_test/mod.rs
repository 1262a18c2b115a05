//! Proof that the harness can fail: faults planted in what the real profiler recorded.

mod edits;
mod faults;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use optrace::support::cache::Files;
use optrace::support::terminal::{count, say};

use crate::evidence::Evidence;
use crate::judge::{Findings, History};
use crate::model::{CaseResult, Catch, Device, Gate, Outcome, Plan, Planting, Status};
use crate::run::{folder, interrupt};
use crate::sweep::Attempts;
use crate::{evidence, gate};
use edits::Sites;
use faults::{FAULTS, Fault};

/// Both sides of a run on a real GPU, for machines that have none.
const GOLDEN: &Files = include!(concat!(env!("OUT_DIR"), "/golden_files.rs"));

type Names = BTreeSet<String>;

/// The attempts of `sweep` have run, and `outcome` is theirs.
pub fn add_to(outcome: &mut Outcome, sweep: &Attempts) {
    if !gate::is_clean(outcome) {
        return say(
            "optrace-coverage: the self-test needs a clean run first, so it planted nothing",
        );
    }
    match run(sweep, outcome).context("the self-test stopped") {
        Ok(plantings) => outcome.self_test = plantings,
        Err(error) => outcome
            .faults
            .push(Gate::Complete.breach(format!("{error:#}"))),
    }
}

fn run(sweep: &Attempts, clean: &Outcome) -> Result<Vec<Planting>> {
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
    evidence::read_each(folder, &plan.setup, |_, evidence| {
        let passed = names(&Findings::of(&evidence).judged, Status::Pass);
        if !passed.is_empty() {
            all.push((evidence, passed));
        }
    })?;
    Ok(all)
}

fn golden(run: &Path) -> Result<Vec<(Evidence, Names)>> {
    for (name, packed) in GOLDEN {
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

fn plant(fault: &Fault, attempts: &[(Evidence, Names)], place: &str) -> Planting {
    let mut tally = Tally::default();
    for (clean, passed) in attempts {
        let mut evidence = clean.clone();
        let victims = (fault.plant)(&mut Sites::new(&mut evidence, passed));
        let findings = Findings::of(&evidence);
        let mut failed = names(&findings.judged, Status::Fail);
        let breached = |gate: Gate| findings.faults.iter().any(|breach| breach.gate == gate);
        if !fault.gate.is_none_or(breached) {
            failed.clear();
        }
        tally.add(
            victims,
            passed,
            &failed,
            &names(&findings.judged, Status::Pass),
        );
    }
    tally.planting(fault.name, place)
}

/// A real segfault under the profiler, with a case before it and one after that must still pass.
fn crash(sweep: &Attempts, clean: &Outcome) -> Result<Planting> {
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
    use std::sync::LazyLock;

    use super::*;

    /// The attempt with the modules has places for all faults.
    static ONE_ATTEMPT: LazyLock<Vec<(Evidence, Names)>> = LazyLock::new(|| {
        let mut golden = golden(tempfile::tempdir().unwrap().path()).unwrap();
        golden.retain(|(_, passed)| passed.contains("nn.Module.Sequential.__call__"));
        golden
    });

    fn results(faults: &[Fault]) -> Vec<Planting> {
        faults
            .iter()
            .map(|fault| plant(fault, &ONE_ATTEMPT, ""))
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
            fault(|sites| sites.in_some_cases(|_, _| Some(()))),
            fault(|sites| (FAULTS[0].plant)(sites).into_iter().skip(1).collect()),
            fault(|_| Names::new()),
        ]);
        let results: Vec<_> = plantings.iter().map(|planting| planting.result).collect();
        assert_eq!(
            results,
            [Catch::Missed, Catch::Collateral, Catch::NotPlanted]
        );
    }
}
