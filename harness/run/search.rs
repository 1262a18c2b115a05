//! Gets a recipe for each overload of a plan: a stored one, or one found on the spot.

use std::collections::{BTreeMap, HashMap};
use std::{fs, thread};

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::{Heap, Session, WORKLOAD, library_request, process, succeeded, users_folder};
use crate::model::{Kind, Plan, Setup, Variants, files};
use crate::plan::recipes::{Overload, Recipe, Table};
use crate::plan::workload;

const INPUTS: &str = "coverage_inputs.py";
/// Importing torch costs about as much as searching for this many overloads' arguments.
const OVERLOADS_PER_SEARCHER: usize = 15;

impl Session {
    /// Writes the workload, and adds the overloads without a recipe to the plan's skips. A resumed
    /// run keeps the workload that it has.
    pub fn prepare(&self, plan: &mut Plan, table: &Table) -> Result<()> {
        if self.path(WORKLOAD).exists() {
            return Ok(());
        }
        let setup = &plan.setup;
        let overloads = plan.cases.iter().filter(|case| case.kind == Kind::Aten);
        let unchecked = overloads.filter(|case| table.checked(setup, &case.name).is_none());
        let hints: Vec<_> = unchecked
            .map(|case| (&*case.name, table.recipe(&case.name)))
            .collect();
        let found = self.search(setup, &hints)?;

        let mut recipes = HashMap::new();
        for case in &mut plan.cases {
            match found.get(&case.name).or(table.checked(setup, &case.name)) {
                Some(Overload::Recipe(recipe)) => {
                    drop(recipes.insert(case.name.clone(), recipe.clone()))
                }
                Some(Overload::Gap(skip)) => case.skip = Some(skip.clone()),
                None => {}
            }
        }
        self.save(plan)?;
        if plan.setup.variants != Variants::None {
            files::write_text(&self.path(INPUTS), &workload::render_inputs(plan, &recipes))?;
        }
        files::write_text(
            &self.path(WORKLOAD),
            &workload::render(plan, &recipes, &users_folder()?),
        )
    }

    /// An entry for each case. A hint is kept if it proves valid here.
    pub fn search(
        &self,
        setup: &Setup,
        hints: &[(&str, Option<&Recipe>)],
    ) -> Result<BTreeMap<String, Overload>> {
        #[derive(Deserialize)]
        struct Found {
            case: String,
            entry: Overload,
        }
        let searchers = hints
            .len()
            .div_ceil(OVERLOADS_PER_SEARCHER)
            .min(self.limits.jobs);
        let bar = process::progress_bar("Finding arguments", hints.len());
        let search_share = |index: usize| -> Result<Vec<Found>> {
            let share: BTreeMap<_, _> = hints
                .iter()
                .copied()
                .skip(index)
                .step_by(searchers)
                .collect();
            let request = self.path(&format!("tmp/arguments-{index}.json"));
            let mut asked = library_request(setup.library.as_ref())?;
            asked["device"] = setup.device.torch_name().into();
            asked["cases"] = serde_json::json!(share);
            fs::write(&request, asked.to_string())?;
            let results = format!("arguments-{index}.jsonl");
            let (words, job) =
                self.module_job("find_arguments", &results, &[&request], share.len());
            let command = Heap::Strict.apply(self.python_with(&words).dir(&self.folder));
            succeeded(process::run(&command, &job, &bar), &job)?;
            files::read_lines(&job.results)
        };
        let shares: Result<Vec<_>> = thread::scope(|scope| {
            let threads: Vec<_> = (0..searchers)
                .map(|index| scope.spawn(move || search_share(index)))
                .collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("a searcher's thread panicked"))
                .collect()
        });
        let found = shares
            .context("the search for arguments failed")?
            .into_iter()
            .flatten();
        let entries: BTreeMap<_, _> = found.map(|Found { case, entry }| (case, entry)).collect();
        if let Some((case, _)) = hints.iter().find(|(case, _)| !entries.contains_key(*case)) {
            bail!("the search for arguments gave no answer for {case}");
        }
        Ok(entries)
    }

    /// One recipe that is not Python would stop the whole workload from loading.
    pub fn check_syntax(&self, plan: &Plan, table: &Table) -> Result<()> {
        let recipes: BTreeMap<_, _> = plan
            .cases
            .iter()
            .filter_map(|case| Some((&case.name, table.recipe(&case.name)?)))
            .collect();
        let complaint = self
            .command(&[
                self.python.clone().into(),
                self.path("check_recipes.py").into(),
            ])
            .stdin_bytes(serde_json::to_vec(&recipes)?)
            .read()?;
        if complaint.is_empty() {
            return Ok(());
        }
        let (case, why): (String, String) = serde_json::from_str(&complaint)?;
        bail!("{}: {why}", table.damaged_at(&case))
    }
}
