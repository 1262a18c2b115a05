//! Has Python choose the valid variants of an attempt, and write the scripts of failed cases.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::{env, fs};

use anyhow::{Context, Result};
use indicatif::ProgressBar;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    Job, STRICT_HEAP, Session, folder, library_request, run_to_success, with_strict_heap,
    with_tunables,
};
use crate::model::{Case, Device, Setup, SkipCategory, files};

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

/// A write past the end of an operator's own output then kills the process as that is freed.
fn with_checked_heap(job: Job) -> Job {
    let job = with_tunables(job, &format!("{STRICT_HEAP}:glibc.malloc.check=3"));
    let users = env::var("LD_PRELOAD").unwrap_or_default();
    let libraries = format!("{users} libc_malloc_debug.so.0");
    Job {
        command: job.command.env("LD_PRELOAD", libraries),
        ..job
    }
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
        let job = self.module_job("variants.choose", &results, &[&asked], names.len());
        let job = match setup.device {
            Device::Cpu => with_checked_heap(job),
            _ => with_strict_heap(job),
        };
        run_to_success(&job, &ProgressBar::hidden()).context("the choice of variants failed")?;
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
        let job = self.module_job("standalone", folder::SCRIPTS, &[&asked], calls.len());
        fs::create_dir_all(&job.results)?;
        run_to_success(&job, &ProgressBar::hidden()).context("cannot write the failures' scripts")
    }
}
