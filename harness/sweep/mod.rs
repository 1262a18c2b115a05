//! A run on this machine: from finding a Python to the outcome.

mod attempts;
mod batches;
pub mod program;
pub mod scripts;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow};
use jiff::Timestamp;
use optrace::support::terminal::{count, say};
use rayon::prelude::*;

use crate::evidence;
use crate::judge::History;
use crate::model::{
    Device, Exit, Gate, Kind, OPERATOR_PREFIX, OrStop, Outcome, Period, Plan, Setup, Stop, Tool,
    files,
};
use crate::plan::recipes::{Overload, Table};
use crate::plan::{Choice, recipes};
use crate::run::{self, Limits, Place, Profiler, Session, Store, folder, interrupt, python};
pub use attempts::Attempts;
use attempts::findings;

/// What the user asked of a run.
pub struct Request<'a> {
    pub choice: Choice,
    pub place: Place<'a>,
    pub limits: Limits,
    pub python: Option<&'a Path>,
    pub may_download: bool,
    pub recipes: Option<&'a Path>,
    /// In place of the profiler's own.
    pub profiler_command: Option<&'a [String]>,
    pub store: Store,
    /// The cases are only to be listed, for which no profiler is needed.
    pub is_listing: bool,
}

pub struct Sweep<'a> {
    request: Request<'a>,
    pub session: Session,
    table: Table,
    /// Another's profiler, which is looked for first. optrace's flags depend on the device.
    foreign: Option<Profiler>,
    pub plan: Plan,
    /// Of all cases, also those that the plan leaves out.
    pub names: Vec<String>,
    started: Timestamp,
}

/// What the finished attempts in a folder say.
pub fn history(folder: &Path, setup: &Setup) -> Result<History, Stop> {
    let judge =
        |(number, attempt): (u32, PathBuf)| anyhow::Ok((number, findings(&attempt, setup)?));
    let attempts = evidence::attempts(folder).or_stop(Exit::Usage)?;
    let judged: Vec<_> = attempts.into_par_iter().map(judge).collect();
    let mut history = History::default();
    for attempt in judged {
        let (number, findings) = attempt.or_stop(Exit::Usage)?;
        history.add(number, findings);
    }
    Ok(history)
}

impl Request<'_> {
    /// `on_rocm` is the Python of a run on an AMD GPU.
    fn profiler(&self, on_rocm: Option<&Path>) -> Result<Profiler, Stop> {
        let tool = self.choice.method.tool;
        let found = match self.profiler_command {
            Some(words) => Profiler::from_words(tool, words),
            None => Profiler::installed(tool, self.store, on_rocm),
        };
        found.or_stop(Exit::Environment)
    }
}

impl<'a> Sweep<'a> {
    /// Asks torch what it has, and plans the run.
    pub fn start(request: Request<'a>) -> Result<Self, Stop> {
        let started = Timestamp::now();
        let own_table = request
            .recipes
            .map(Table::read)
            .transpose()
            .or_stop(Exit::Usage)?;
        // A missing profiler is told before torch is looked for, let alone downloaded.
        let is_needed = request.choice.method.tool != Tool::Optrace && !request.is_listing;
        let foreign = is_needed.then(|| request.profiler(None)).transpose()?;
        let python =
            python::find(request.python, request.may_download).or_stop(Exit::Environment)?;
        interrupt::install().or_stop(Exit::Environment)?;
        let mut session = Session::start(python, request.place, request.limits)?;
        let filter = &request.choice.filter;
        if !request.is_listing && (filter.is_empty() || filter.starts_with(OPERATOR_PREFIX)) {
            session.expect_overloads().or_stop(Exit::Environment)?;
        }
        let library = request.choice.library.as_ref();
        let found = session.discover(library)?;
        if !session.limits.are_jobs_chosen {
            session.limits.jobs = session.limits.jobs.min(found.most_jobs());
        }
        library
            .map_or(Ok(()), |it| found.check(it))
            .or_stop(Exit::Usage)?;
        let (mut names, imports_hash) =
            (found.names(library.is_some()), found.imports_hash.clone());
        let further = own_table
            .as_ref()
            .map(Table::further_cases)
            .unwrap_or_default();
        let mut plan = found
            .plan(&request.choice, &further)
            .or_stop(Exit::Environment)?;
        if request.choice.filter.is_empty() && !request.is_listing {
            session.expect_attempts(&plan).or_stop(Exit::Environment)?;
        }
        names.extend(further.into_iter().map(str::to_owned));
        let table = Table::shipped(&plan.setup).and_then(|shipped| match own_table {
            Some(own) => session
                .check_syntax(&plan, &own)
                .and_then(|()| own.over(shipped, &names)),
            None => Ok(shipped),
        });
        let table = table.or_stop(Exit::Usage)?;
        plan.setup.workload = Some(run::workload_hash(&table, imports_hash.as_deref()));
        for case in &mut plan.cases {
            if let Some(Overload::Gap(skip)) = table.checked(&plan.setup, &case.name) {
                case.skip = Some(skip.clone());
            }
        }
        Ok(Self {
            request,
            session,
            table,
            foreign,
            plan,
            names,
            started,
        })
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
        let is_a_part = no_hints.len() < setup.pool || setup.library.is_some();
        if is_a_part && file.metadata().is_ok_and(|file| file.len() > 0) {
            let others = Table::read(file).and_then(|table| table.into_entries(setup));
            entries = others.or_stop(Exit::Usage)?;
        }
        let searched = self.session.search(setup, &no_hints);
        entries.extend(searched.or_stop(Exit::Inconclusive)?);
        files::write_text(file, &recipes::render(&self.plan.setup, &entries))
            .or_stop(Exit::Environment)?;
        let found = entries
            .values()
            .filter(|entry| matches!(entry, Overload::Recipe(_)))
            .count();
        let all = count(entries.len(), "overload");
        say(&format!(
            "optrace-coverage: {} has recipes for {found} of {all}",
            file.display()
        ));
        Ok(Exit::Passed)
    }

    /// Finds the profiler, and stores the plan or takes up the stored one.
    pub fn begin(&mut self) -> Result<Profiler, Stop> {
        let (session, plan) = (&self.session, &mut self.plan);
        let on_rocm = (plan.setup.device == Device::Rocm).then_some(&*session.python);
        let profiler = self
            .foreign
            .take()
            .map_or_else(|| self.request.profiler(on_rocm), Ok)?;
        plan.setup.profiler = profiler.identity().or_stop(Exit::Environment)?;
        match self.request.place {
            Place::Resumed(_) => *plan = resumed(&session.folder, plan).or_stop(Exit::Usage)?,
            _ => session.save(plan).or_stop(Exit::Environment)?,
        }
        Ok(profiler)
    }

    /// Once a case may have run, there is an outcome, however the run ends. The flag says that it
    /// was cut short.
    pub fn run(&mut self, profiler: &Profiler) -> Result<(Outcome, bool), Stop> {
        let mut history = history(&self.session.folder, &self.plan.setup)?;
        let stop = match self.session.prepare(&mut self.plan, &self.table) {
            Ok(()) => self.attempts(profiler).run(&mut history),
            Err(error) => Some(Gate::Complete.breach(format!("{error:#}"))),
        };
        let (mut outcome, is_cut_short) = (history.outcome(&self.plan), stop.is_some());
        outcome.faults.splice(..0, stop);
        if !interrupt::has_come() {
            scripts::write(&self.session, &outcome);
        }
        scripts::attach(&self.session.folder, &mut outcome);
        outcome.period = Some(self.note_period());
        Ok((outcome, is_cut_short))
    }

    /// Adds this sitting to those that the folder knows. No verdict is lost for want of a date.
    fn note_period(&self) -> Period {
        let earlier = folder::read_period(&self.session.folder).unwrap_or_default();
        let period = earlier
            .into_iter()
            .fold(Period::since(self.started), Period::join);
        let text = serde_json::json!(period).to_string();
        if let Err(error) = files::write_text(&self.session.path(folder::PERIOD), &text) {
            say(&format!("optrace-coverage: {error:#}"));
        }
        period
    }

    pub fn attempts<'b>(&'b self, profiler: &'b Profiler) -> Attempts<'b> {
        Attempts {
            session: &self.session,
            profiler,
            plan: &self.plan,
            folder: &self.session.folder,
            crash_in: None,
        }
    }

    /// A run that did not pass keeps its folder, if there is anything in it.
    pub fn close(self, passed: bool) {
        let keep = !passed && self.session.path(folder::PLAN).exists();
        if let Some(folder) = self.session.close(keep) {
            say(&format!(
                "optrace-coverage: the scripts, logs and traces are kept in {}",
                folder.display()
            ));
        }
    }
}

pub fn plan_to_resume(run: &Path) -> anyhow::Result<Plan> {
    folder::read_plan(run).context("there is no run to resume")
}

/// The kept plan, if this machine can go on with it. `fresh` is what a new run would do here.
fn resumed(folder: &Path, fresh: &Plan) -> anyhow::Result<Plan> {
    let kept = plan_to_resume(folder)?;
    let here = Setup {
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
