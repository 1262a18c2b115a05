//! One run of the command under a tracer that is not the agent's: its private folder, and its end.

use std::collections::BTreeSet;
use std::fs::DirEntry;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use super::appender::{Appender, Stored};
use super::{Properties, Request, Tracer};
use crate::formats::ncu::brings;
use crate::protocol::note::Topic;
use crate::protocol::settings::Detail;
use crate::record::collector::Outcome;
use crate::support::files::{listing, private_folder};
use crate::support::terminal::{say, warn};
use crate::trace::counter::without_instance;
use crate::trace::{About, Trace};

/// How long processes that outlive the command get to end by themselves.
pub const GRACE: Duration = Duration::from_secs(2);
/// The run's id follows. While such a folder is there, that run's kernels may not have been added.
const FOLDER_PREFIX: &str = ".optrace-tracer-";
const KEPT: &str = "any files of rocprofv3 there hold the whole environment, so delete the folder when you are done";

/// How the command ended.
#[derive(Clone, Copy)]
pub struct Exit {
    pub status: u8,
    /// Some process of it is still running.
    pub lingers: bool,
}

/// Dropping it removes the tracer's files, unless a process may still write there: rocprofv3 would
/// make the folder anew, and not for this user alone.
pub struct Session<'a> {
    tracer: &'a dyn Tracer,
    properties: Properties,
    request: &'a Request,
    output: &'a Path,
    run: &'a str,
    /// The first is for the tracer's files, which hold the whole environment. If the output's file
    /// system has no permissions, then that lies elsewhere, and a second one stands for it.
    folders: Vec<TempDir>,
}

impl<'a> Session<'a> {
    /// `None` if the agent records the GPU's work itself. `output` is absolute.
    pub fn start(
        tracer: &'a dyn Tracer,
        request: &'a Request,
        output: &'a Path,
        run: &'a str,
    ) -> Result<Option<Self>> {
        let properties = tracer.properties(request);
        if !properties.details.contains(&Detail::OutsideTracer) {
            return Ok(None);
        }
        let path = output.to_string_lossy();
        let mut placeholders = path.match_indices(['%', '{']);
        ensure!(
            properties.program.is_none()
                || !placeholders.any(|(at, _)| path[at + 1..].starts_with(char::is_alphabetic)),
            "rocprofv3 and ncu take a `%` or `{{` in {path} for a placeholder. Cure: choose another output folder"
        );
        let make = |parent: &Path| private_folder(parent, &format!("{FOLDER_PREFIX}{run}-"));
        let mut folders = vec![make(output)?];
        if folders[0].path().metadata()?.permissions().mode() & 0o077 != 0 {
            folders.insert(0, make(&env::temp_dir())?);
        }
        Ok(Some(Self {
            tracer,
            properties,
            request,
            output,
            run,
            folders,
        }))
    }

    pub fn folder(&self) -> &Path {
        self.folders[0].path()
    }

    fn keep_files(&mut self) {
        (self.folders.iter_mut()).for_each(|folder| folder.disable_cleanup(true));
    }

    /// Adds the tracer's records to the databases. Returns whether counters were asked for in vain.
    pub fn finish(mut self, outcome: &mut Outcome, exit: Exit) -> bool {
        let mut to = Appender {
            output: self.output,
            outcome,
            common: self.common(),
            request: self.request,
            stored: Stored::default(),
        };
        let writers = self.wait_for_writers();
        for (pid, _) in writers.iter().filter(|&&(_, has_records)| has_records) {
            to.common.problems.push(format!(
                "process {pid} outlives the command, so its GPU work was not added"
            ));
        }
        let added = self.tracer.add_work(self.folder(), exit.status, &mut to);
        let added = added.and_then(|failure| self.note_idle_globs(&to).map(|()| failure));
        let failure = added.unwrap_or_else(|error| {
            to.outcome.fail("the command", error);
            None
        });
        let is_incomplete = !to.outcome.failures.is_empty();
        let failure = failure.or_else(|| self.missing_counters(&to.stored));
        if let Some(failure) = &failure {
            say(&format!("optrace: error: {failure}"));
        }
        let lingers = exit.lingers || !writers.is_empty();
        if lingers && self.properties.writes_at_exit
            || is_incomplete && self.properties.program.is_some()
        {
            self.keep_files();
            let folder = self.folder().display();
            warn(&format!(
                "the GPU's records that were not added stay in {folder}; {KEPT}"
            ));
        }
        failure.is_some() || is_incomplete && self.request.counts()
    }

    fn wait_for_writers(&self) -> Vec<(u32, bool)> {
        let start = Instant::now();
        loop {
            let writers = self.tracer.writers(self.folder());
            if writers.is_empty() || start.elapsed() > GRACE {
                return writers;
            }
            thread::sleep(GRACE / 50);
        }
    }

    /// What every database of the run is told.
    fn common(&self) -> About {
        let mut about = About {
            run: Some(self.run.to_owned()),
            ..About::default()
        };
        let tracer = self.properties.program.as_deref().unwrap_or("none");
        let globs = self.request.selection.join(",");
        about.notes = vec![
            (Topic::Tracer, tracer.to_owned()),
            (Topic::Counters, self.request.counters().join(",")),
            (Topic::Selection, globs.clone()),
        ];
        about.notes.retain(|(_, value)| !value.is_empty());
        if !globs.is_empty() {
            let warning = format!("it has only the GPU work inside ranges that match {globs}");
            about.warnings.push(warning);
        }
        about
    }

    /// Where no glob matches, [`Self::missing_counters`] says so.
    fn note_idle_globs(&self, to: &Appender) -> Result<()> {
        let (globs, matched) = (self.request.selection.iter(), &to.stored.matched_globs);
        let mut idle = globs.filter(|glob| !matched.is_empty() && !matched.contains(*glob));
        idle.try_for_each(|glob| to.warn(format!("no range matches {glob} of --counters-in")))
    }

    /// No tracer fails for a counter that it cannot collect.
    fn missing_counters(&self, stored: &Stored) -> Option<String> {
        let is_missing = |wanted: &&str| {
            let mut names = stored.counters.iter().map(|name| without_instance(name));
            !names.any(|name| brings(wanted, name))
        };
        let wanted = self.request.counters();
        let missing: Vec<_> = wanted
            .iter()
            .map(String::as_str)
            .filter(is_missing)
            .collect();
        let (listing, hint) = (self.properties.listing, self.properties.if_no_kernel);
        (!missing.is_empty()).then(|| match (stored.kernels, &*self.request.selection.join(",")) {
            (0, "") => format!("no counters were collected, as no kernel was recorded.{hint}"),
            (0, globs) => format!("no counters were collected, as no kernel was recorded inside a range that matches {globs}.{hint}"),
            _ if self.request.multiplexes && self.properties.needs_a_run_per_pass => format!("no kernel has a value of {}, as too few ran to give each group of counters a turn. Cure: record for longer, or without --iteration-multiplexing", missing.join(", ")),
            _ => format!("no kernel has a value of {}. Cure: choose from `{listing}`", missing.join(", ")),
        })
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        if !self.tracer.writers(self.folder()).is_empty() {
            self.keep_files();
        }
    }
}

/// Marks as partial the processes whose tool has a folder in one of `folders`, and whose kernels
/// were never added.
pub fn flag_unjoined(trace: &mut Trace, folders: BTreeSet<PathBuf>) {
    let mut left: Vec<_> = folders.iter().flat_map(listing).collect();
    let starts = |it: &DirEntry, start: &str| it.file_name().to_string_lossy().starts_with(start);
    left.retain(|entry| starts(entry, FOLDER_PREFIX));
    for about in trace.processes.iter_mut().map(|process| &mut process.about) {
        let start = format!(
            "{FOLDER_PREFIX}{}-",
            about.run.as_deref().unwrap_or_default()
        );
        let own = left.iter().find(|entry| starts(entry, &start));
        if let Some(own) = own.filter(|_| about.note(Topic::Tracer).is_none()) {
            about.problems.push(format!(
                "its GPU work was not added: optrace is still running, or was stopped. What the tracer wrote is in {}; {KEPT}",
                own.path().display()
            ));
        }
    }
}
