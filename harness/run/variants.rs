//! Has Python choose the valid variants of an attempt, and write the scripts of failed cases.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Child, Heap, Leaving, Session, folder, library_request, succeeded};
use crate::model::{Case, Setup, SkipCategory, files};

#[derive(Deserialize)]
struct Chosen {
    case: String,
    valid: Vec<String>,
    /// Why none could be tried.
    error: Option<String>,
}

fn request(setup: &Setup, cases: Value) -> Result<String> {
    let mut request = library_request(setup.library.as_ref())?;
    request["device"] = setup.device.torch_name().into();
    (request["seed"], request["variants"]) = (setup.seed.into(), json!(setup.variants));
    request["cases"] = cases;
    Ok(request.to_string())
}

impl Session {
    /// Gives each case of all an overload's variants the valid ones, or else a skip.
    pub fn choose_variants(&self, setup: &Setup, attempt: &Path, cases: &mut [Case]) -> Result<()> {
        let names: Vec<_> = cases.iter().filter_map(Case::all_variants_of).collect();
        if names.is_empty() {
            return Ok(());
        }
        let (asked, results) = (attempt.join("request.json"), attempt.join(folder::VARIANTS));
        fs::write(&asked, request(setup, json!(names))?)?;
        let (words, job) = self.module_job("variants.choose", &results, &[&asked], names.len());
        let (heap, bar) = (Heap::of_overloads(setup.device), ProgressBar::hidden());
        let failure = self.fork(heap, &Child::new(&words, Leaving::AtOnce), &job, &bar);
        succeeded(failure, &job).context("the choice of variants failed")?;
        let lines = files::read_lines::<Chosen>(&results)?.into_iter();
        let mut lines: HashMap<_, _> = lines.map(|it| (it.case.clone(), it)).collect();
        for case in cases {
            let Some(name) = case.all_variants_of() else {
                continue;
            };
            let chosen = lines.remove(name);
            let chosen = chosen.with_context(|| format!("no variants were chosen for {name}"))?;
            case.skip = match (chosen.error, chosen.valid.is_empty()) {
                (Some(error), _) => Some(SkipCategory::WorkloadRuntimeError.because(error)),
                (_, true) => Some(SkipCategory::NoWork.because("no variant is valid")),
                (_, false) => None,
            };
            case.variants = chosen.valid;
        }
        Ok(())
    }

    /// `calls` has each script's name, and the case with the `+LABEL` of each variant that it runs.
    pub fn write_scripts(&self, setup: &Setup, calls: &BTreeMap<String, String>) -> Result<()> {
        let asked = self.path("tmp/scripts.json");
        fs::write(&asked, request(setup, json!(calls))?)?;
        let (words, job) = self.module_job("standalone", folder::SCRIPTS, &[&asked], calls.len());
        fs::create_dir_all(&job.results)?;
        let bar = ProgressBar::hidden();
        let failure = self.fork(
            Heap::Usual,
            &Child::new(&words, Leaving::AtOnce),
            &job,
            &bar,
        );
        succeeded(failure, &job).context("cannot write the failures' scripts")
    }
}
