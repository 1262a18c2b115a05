//! A run on this machine: from finding a Python to the outcome.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, anyhow};

use crate::evidence;
use crate::exit::{Exit, OrStop, Stop};
use crate::findings::Findings;
use crate::gates::Gate;
use crate::history::History;
use crate::method::Tool;
use crate::options::Options;
use crate::outcome::Outcome;
use crate::plan::{self, Device, Kind, Plan};
use crate::profiler::Profiler;
use crate::recipes::{self, Entry, Table};
use crate::report::Report;
use crate::run::{self, Session, Sweep, interrupt};
use crate::{files, python, self_test, trials};
use optrace::support::terminal::{count, say};

pub struct Live<'a> {
    options: &'a Options,
    /// How the user starts the harness.
    program: &'a str,
    session: Session,
    table: Table,
    /// Unless it is optrace.
    profiler: Option<Profiler>,
    pub plan: Plan,
    pub filtered_out: Vec<String>,
}

/// What the finished attempts in a folder say.
pub fn history(folder: &Path, plan: &Plan) -> Result<History, Stop> {
    let mut history = History::default();
    evidence::read_each(folder, plan, |number, evidence| {
        history.add(number, Findings::of(&evidence));
    })
    .or_stop(Exit::Usage)?;
    Ok(history)
}

impl<'a> Live<'a> {
    /// Asks torch what it has, and plans the run. Nothing is selected yet.
    pub fn start(options: &'a Options, program: &'a str) -> Result<Self, Stop> {
        let own_table = options
            .recipes
            .as_deref()
            .map(Table::read)
            .transpose()
            .or_stop(Exit::Usage)?;
        // Another's profiler is missed before torch is looked for, let alone downloaded.
        let is_needed = options.method().tool != Tool::Optrace && !options.libtest.list;
        let profiler = is_needed
            .then(|| options.profiler(None))
            .transpose()
            .or_stop(Exit::Environment)?;
        let python = python::find(options.python.as_deref(), !options.no_download)
            .or_stop(Exit::Environment)?;
        interrupt::install().or_stop(Exit::Environment)?;
        let session = Session::start(python, options)?;
        let mut plan = session.discover()?.plan(options, options.seed())?;
        let table = match own_table {
            Some(table) => session.check_syntax(&plan, &table).map(|()| table),
            None => Table::shipped(&plan.setup),
        };
        let table = table.or_stop(Exit::Usage)?;
        plan.setup.workload = Some(run::workload_hash(&table));
        for case in &mut plan.cases {
            if let Some(Entry::Gap(skip)) = table.checked(&plan.setup, &case.name) {
                case.skip = Some(skip.clone());
            }
        }
        Ok(Self {
            options,
            program,
            session,
            table,
            profiler,
            plan,
            filtered_out: Vec::new(),
        })
    }

    pub fn select(&mut self) {
        self.filtered_out =
            trials::select(&self.options.libtest, self.options.shard, &mut self.plan);
    }

    pub fn write_recipes(&self, file: &Path) -> Result<Exit, Stop> {
        let overloads = self
            .plan
            .cases
            .iter()
            .filter(|case| case.kind == Kind::Aten);
        let no_hints: Vec<_> = overloads.map(|case| (&*case.name, None)).collect();
        if no_hints.is_empty() {
            return Err(anyhow!("no overload is selected")).or_stop(Exit::Inconclusive);
        }
        let setup = &self.plan.setup;
        let mut entries = BTreeMap::new();
        if no_hints.len() < setup.pool && file.metadata().is_ok_and(|file| file.len() > 0) {
            let others = Table::read(file).and_then(|table| table.into_entries(setup));
            entries = others.or_stop(Exit::Usage)?;
        }
        let searched = self.session.search(setup, &no_hints);
        entries.extend(searched.or_stop(Exit::Inconclusive)?);
        files::replace(file, &recipes::render(&self.plan.setup, &entries))
            .or_stop(Exit::Environment)?;
        let found = entries
            .values()
            .filter(|entry| matches!(entry, Entry::Recipe(_)))
            .count();
        let all = count(entries.len(), "overload");
        say(&format!(
            "optrace-coverage: {} has recipes for {found} of {all}",
            file.display()
        ));
        Ok(Exit::Passed)
    }

    /// Once a case may have run, there is an outcome, however the run ends.
    pub fn run(&mut self) -> Result<Outcome, Stop> {
        let Self {
            options,
            program,
            session,
            table,
            profiler,
            plan,
            filtered_out,
        } = self;
        if plan.setup.selection.cases == 0 {
            let (all, seed) = (filtered_out.len(), plan.setup.seed);
            return Err(anyhow!(
                "none of the {all} cases of seed {seed} is selected; --list names them"
            ))
            .or_stop(Exit::Inconclusive);
        }
        let on_rocm = (plan.setup.device == Device::Rocm).then_some(&*session.python);
        let profiler = profiler
            .take()
            .map_or_else(|| options.profiler(on_rocm), Ok)
            .or_stop(Exit::Environment)?;
        plan.setup.profiler = Some(profiler.identity().or_stop(Exit::Environment)?);
        if options.resume.is_some() {
            *plan = resumed(&session.folder, plan).or_stop(Exit::Usage)?;
        } else {
            session.save(plan).or_stop(Exit::Environment)?;
            let command = options.command(program, &plan.setup, None);
            say(&format!("optrace-coverage: to repeat this run: {command}"));
        }

        let mut history = history(&session.folder, plan)?;
        let prepared = session.prepare(plan, table);
        let sweep = Sweep {
            session,
            profiler: &profiler,
            plan,
            folder: &session.folder,
            crash_in: None,
        };
        let cut_short = |error: anyhow::Error| Gate::Complete.breach(format!("{error:#}"));
        let stop =
            prepared.map_or_else(|error| Some(cut_short(error)), |()| sweep.run(&mut history));
        let mut outcome = history.outcome(plan, |case| {
            options.command(program, &plan.setup, Some(case))
        });
        if let Some(stop) = stop {
            outcome.faults.insert(0, stop);
            if !options.self_test {
                let command = options.resume_command(program, &session.folder);
                say(&format!(
                    "optrace-coverage: to go on with this run: {command}"
                ));
            }
        }
        if options.self_test {
            if Report::of(outcome.clone(), None, false).exit() != Exit::Passed {
                say(
                    "optrace-coverage: the self-test needs a clean run first, so it planted nothing",
                );
                return Ok(outcome);
            }
            match self_test::run(&sweep, &outcome) {
                Ok(plantings) => outcome.self_test = plantings,
                Err(error) => outcome
                    .faults
                    .push(cut_short(error.context("the self-test stopped"))),
            }
        }
        Ok(outcome)
    }

    /// A run that did not pass keeps its folder, if there is anything in it.
    pub fn close(self, passed: bool) {
        let keep = !passed && self.session.path(evidence::PLAN).exists();
        if let Some(folder) = self.session.close(keep) {
            say(&format!(
                "optrace-coverage: the scripts, logs and traces are kept in {}",
                folder.display()
            ));
        }
    }
}

pub fn plan_to_resume(folder: &Path) -> anyhow::Result<Plan> {
    let kept = evidence::read_plan(folder).context("there is no run to resume")?;
    anyhow::ensure!(
        kept.schema == plan::SCHEMA,
        "{} is from an older optrace; --judge can still read it",
        folder.display()
    );
    Ok(kept)
}

/// The kept plan, if this machine can go on with it. `fresh` is what a new run would do here.
fn resumed(folder: &Path, fresh: &Plan) -> anyhow::Result<Plan> {
    let kept = plan_to_resume(folder)?;
    let here = plan::Setup {
        seed: kept.setup.seed,
        budget: kept.setup.budget,
        selection: kept.setup.selection.clone(),
        ..fresh.setup.clone()
    };
    let differences = kept.setup.differences(&here);
    anyhow::ensure!(
        differences.is_empty(),
        "the run in {} and this one are of different environments:\n    {}",
        folder.display(),
        differences.join("\n    ")
    );
    Ok(kept)
}
