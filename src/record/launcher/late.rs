//! A run with no command. Processes that were started without us join it, and outlive it.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, path};

use anyhow::{Context, Result};

use super::budget::Budget;
use super::environment::{self, LISTENER_FILE};
use super::{pass, run_id, words};
use crate::protocol::settings::Detail;
use crate::record::collector::run::{Description, Run};
use crate::record::collector::{Collector, Outcome, SizeLimit, Store};
use crate::support::cache;
use crate::support::terminal::warn;

/// The unpacked agent and Python tier. They must outlast the run, so they need the cache.
pub struct Runtime {
    cache: PathBuf,
    folder: PathBuf,
}

impl Runtime {
    pub fn unpack() -> Result<Self> {
        let (cache, folder) = environment::unpack(cache::folder()?)?;
        Ok(Self { cache, folder })
    }

    /// A script that makes its process answer `optrace attach`.
    pub fn listener(&self) -> PathBuf {
        self.folder.join(LISTENER_FILE)
    }
}

pub struct LateRun {
    folder: PathBuf,
    run: Run,
    budget: Budget,
    pub collector: Collector,
}

impl LateRun {
    pub fn create(output: &Path, max_size: Option<u64>) -> Result<Self> {
        let folder = words::expand(output)?;
        let cannot_write = || format!("cannot write to the output folder {}", folder.display());
        fs::create_dir_all(&folder).with_context(cannot_write)?;
        let description = Description {
            id: run_id::choose(&folder),
            standby: false,
            sheds: false,
            is_late: true,
            job: run_id::job_key(),
            store: Store::Rocpd,
        };
        let absolute = path::absolute(&folder)?;
        let run = Run::create(&absolute, &description).with_context(cannot_write)?;
        let mut budget = Budget::new(&absolute, max_size);
        let bytes = budget.begin(&description, run.spool());
        let limit = SizeLimit::create(run.spool(), bytes, 0, description.store)
            .with_context(cannot_write)?;
        let mut collector = Collector::new(run.spool(), &absolute, &description, limit);
        budget.review(&mut collector);
        Ok(Self {
            folder,
            run,
            budget,
            collector,
        })
    }

    pub fn spool(&self) -> &Path {
        self.run.spool()
    }

    /// What a process needs in order to join: `NAME=VALUE` and a 0 for each variable, and one more 0.
    pub fn invitation(&self, runtime: &Runtime, details: &[Detail]) -> Result<Vec<u8>> {
        let mut variables =
            environment::for_the_tiers(self.spool(), details, runtime.cache.clone())?;
        variables.push(("OPTRACE_RUNTIME", runtime.folder.clone().into()));
        let entries = (variables.iter())
            .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"]);
        Ok(entries.flatten().copied().chain([0]).collect())
    }

    /// Stores a batch of records. Returns whether more are waiting.
    pub fn collect(&mut self) -> bool {
        self.run.keep();
        self.budget.review(&mut self.collector);
        self.collector.poll(|| {})
    }

    /// Returns the databases.
    pub fn finish(self) -> Vec<PathBuf> {
        let outcome = self.collector.finish(None::<fn(&mut Outcome)>);
        pass::report(
            &outcome,
            &self.folder,
            "no operator or kernel ran meanwhile",
            "PyTorch ran none meanwhile",
        );
        let spool = self.run.spool().display().to_string();
        if !self.run.remove_if_stored() {
            warn(&format!(
                "the records that were not collected are kept in {spool}, where `optrace analyze` finds them"
            ));
        }
        outcome.files().map(Path::to_owned).collect()
    }
}
