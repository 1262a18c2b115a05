//! Runs attempts side by side until every case has its verdict.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::mpsc;
use std::{panic, thread};

use anyhow::{Context, Result};
use optrace::support::terminal::{count, say};

use super::batches::{self, MOST_VARIED};
use crate::evidence::{Evidence, Scenario};
use crate::judge::{self, Findings, History};
use crate::model::{Breach, Case, Details, Family, Gate, Plan, Setup, Status, without_variant};
use crate::run::{Profiler, Runner, Session, Slots, folder, interrupt, process, scenario};

/// Beyond this something is wrong with more than a few cases, and each costs many processes.
const MOST_CRASHES: usize = 60;
const RESULTS: &str = "results.jsonl";

pub struct Attempts<'a> {
    pub session: &'a Session,
    pub profiler: &'a Profiler,
    pub plan: &'a Plan,
    /// Gets the attempts and the results.
    pub folder: &'a Path,
    /// The self-test's crash.
    pub crash_in: Option<&'a str>,
}

impl Attempts<'_> {
    /// Adds to `history` as attempts end. Returns why it stopped early, if it did.
    pub fn run(&self, history: &mut History) -> Option<Breach> {
        match self.run_attempts(history) {
            Ok(breach) => breach,
            Err(_) if interrupt::has_come() => {
                Some(Gate::Complete.breach("the run was interrupted"))
            }
            Err(error) => Some(Gate::Environment.breach(format!("{error:#}"))),
        }
    }

    fn run_attempts(&self, history: &mut History) -> Result<Option<Breach>> {
        let cases = &self.plan.cases;
        let by_name: HashMap<_, _> = cases.iter().map(|case| (&*case.name, case)).collect();
        let case_named = |name: String| {
            let overloads = by_name[without_variant(&name)].clone();
            Case { name, ..overloads }
        };
        let mut queue = self.first_attempts(history);
        if !queue.is_empty() {
            self.session.expect_attempts(self.plan)?;
        }
        let slots = Slots::new(self.session.limits.jobs);
        let bar = process::progress_bar(
            "Running the cases",
            queue
                .iter()
                .map(|(batch, _)| Runner::lines(batch.len()))
                .sum(),
        );
        let runner = Runner {
            session: self.session,
            setup: &self.plan.setup,
            profiler: self.profiler,
            crash_in: self.crash_in,
            bar: &bar,
            slots: &slots,
        };
        let mut number = folder::attempt_numbers(self.folder)?
            .last()
            .copied()
            .unwrap_or(0);
        let (mut running, mut crashes, mut last_crashed) = (0, 0, false);
        let mut error = None;
        let (sender, receiver) = mpsc::channel();

        thread::scope(|scope| {
            loop {
                if running == 0 && queue.is_empty() {
                    queue.extend(self.single_variants(history));
                    let lines = queue.iter().map(|(batch, _)| Runner::lines(batch.len()));
                    bar.inc_length(lines.sum::<usize>() as u64);
                }
                if running == 0 && queue.is_empty() && (last_crashed || !history.is_closed()) {
                    // Only the probes: after a crash, both sides must still see the device.
                    queue.extend(self.details(1).take(1).map(|it| (Vec::new(), it)));
                }
                while running < self.session.limits.jobs
                    && error.is_none()
                    && crashes < MOST_CRASHES
                {
                    let Some((batch, details)) = queue.pop_front() else {
                        break;
                    };
                    (number, running) = (number + 1, running + 1);
                    let (sender, runner) = (sender.clone(), &runner);
                    scope.spawn(move || {
                        let attempt = panic::AssertUnwindSafe(|| {
                            self.attempt(runner, number, batch, details)
                        });
                        let _ = sender.send((number, details, panic::catch_unwind(attempt)));
                    });
                }
                if running == 0 {
                    break;
                }
                let (number, details, result) = receiver.recv().expect("this thread has a sender");
                running -= 1;
                let recorded = result
                    .unwrap_or_else(|cause| panic::resume_unwind(cause))
                    .and_then(|findings| {
                        self.record(number, &findings)?;
                        Ok(findings)
                    });
                let findings = match recorded {
                    Ok(findings) => findings,
                    Err(cause) => {
                        error.get_or_insert(cause);
                        continue;
                    }
                };
                last_crashed = findings.crashed;
                crashes += usize::from(findings.crashed);
                if let ([case, ..], true) = (&findings.judged[..], findings.crashed) {
                    bar.suspend(|| {
                        say(&format!(
                            "optrace-coverage: a process died or hung in {}; going on",
                            case.name
                        ))
                    });
                }
                let failed = findings
                    .judged
                    .iter()
                    .filter(|it| it.status() == Status::Fail)
                    .count();
                let judged = count(findings.judged.len(), "case");
                for group in history.add(number, findings) {
                    bar.inc_length(Runner::lines(group.len()) as u64);
                    let group = group.into_iter().map(case_named);
                    queue.push_back((group.collect(), details));
                }
                if bar.is_hidden() {
                    let left = cases
                        .iter()
                        .filter(|it| history.needs_an_attempt(it))
                        .count()
                        + history.due_together(self.plan).len();
                    let seconds = bar.elapsed().as_secs();
                    say(&format!(
                        "optrace-coverage: attempt {number} judged {judged}, and {failed} failed; {left} to go after {seconds} s"
                    ));
                }
            }
        });
        let gave_up = || Gate::Complete.breach(format!("the run gave up after {crashes} crashes"));
        error.map_or(Ok((!queue.is_empty()).then(gave_up)), Err)
    }

    /// The longest come first, so that the jobs end together.
    fn first_attempts(&self, history: &History) -> VecDeque<(Vec<Case>, Details)> {
        let cases = self.plan.cases.iter();
        let (pending, apart): (Vec<_>, Vec<_>) = cases
            .filter(|case| history.needs_an_attempt(case))
            .cloned()
            .partition(|case| Family::of(&case.name).is_none());
        let together = history.due_together(self.plan);
        let shared = batches::of_a_run(&pending, &together, self.session.limits.jobs);
        let details = self.details(shared.len());
        let (long, short): (Vec<_>, Vec<_>) = (apart.into_iter())
            .filter_map(|case| {
                let details = self.forced_details();
                let details = details.unwrap_or(Family::of(&case.name)?.details());
                Some((vec![case], details))
            })
            .partition(|(batch, _)| batches::is_long(&batch[0]));
        let shared = shared.into_iter().zip(details);
        long.into_iter().chain(shared).chain(short).collect()
    }

    fn single_variants(&self, history: &History) -> Vec<(Vec<Case>, Details)> {
        let (due, mut queue) = (history.due_alone(self.plan), Vec::new());
        for details in [Details::On, Details::Off, Details::IfPresent] {
            let alike = due.iter().filter(|it| it.1 == details);
            let cases: Vec<_> = alike.map(|it| it.0.clone()).collect();
            let batches = batches::deal(&cases, MOST_VARIED, self.session.limits.jobs).into_iter();
            queue.extend(batches.map(|batch| (batch, details)));
        }
        queue
    }

    fn forced_details(&self) -> Option<Details> {
        match self.profiler.takes_details {
            true => self.session.limits.details,
            false => Some(Details::IfPresent),
        }
    }

    /// For each of so many attempts. The seed says which half gets them, and a single one does.
    fn details(&self, attempts: usize) -> impl Iterator<Item = Details> {
        let forced = self.forced_details();
        let first = if attempts > 1 {
            self.plan.setup.seed % 2
        } else {
            0
        };
        let turns = [Details::On, Details::Off].into_iter().cycle();
        turns
            .skip(first as usize)
            .map(move |turn| forced.unwrap_or(turn))
    }

    fn attempt(
        &self,
        runner: &Runner,
        number: u32,
        batch: Vec<Case>,
        details: Details,
    ) -> Result<Findings> {
        let folder = folder::of_attempt(self.folder, number);
        match batch.first().and_then(|case| Family::of(&case.name)) {
            Some(_) => scenario::run(runner, &self.plan.setup, &folder, &batch[0], details)?,
            None => runner.run(&folder, batch, details)?,
        }
        findings(&folder, &self.plan.setup)
    }

    /// For whoever watches the run. Verdicts are always worked out again from the attempts.
    fn record(&self, number: u32, findings: &Findings) -> Result<()> {
        let mut lines = String::new();
        for case in &findings.judged {
            let mut line = serde_json::to_value(&case.verdict)?;
            line["case"] = case.name.as_str().into();
            line["attempt"] = number.into();
            lines += &format!("{line}\n");
        }
        let path = self.folder.join(RESULTS);
        let file = File::options().create(true).append(true).open(&path);
        file.and_then(|mut file| file.write_all(lines.as_bytes()))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// What the finished attempt in this folder says.
pub fn findings(attempt: &Path, setup: &Setup) -> Result<Findings> {
    Ok(match Scenario::read(attempt, setup)? {
        Some(scenario) => judge::scenario::findings(&scenario, setup),
        None => Findings::of(&Evidence::read(attempt, setup)?),
    })
}
