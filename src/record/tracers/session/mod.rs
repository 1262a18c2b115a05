//! One run of the command under a tool: its private folder, its command line, and its end.

mod folder;
mod results;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use self::folder::Folder;
use super::store::{Store, Stored};
use super::{Request, Tool, rocprofv3};
use crate::protocol::settings::SELECTION_VARIABLE;
use crate::record::collector::Outcome;
use crate::support::terminal::{say, warn};
use crate::trace::{About, Trace};

/// The run's id follows. While such a folder is there, that run's kernels may not have been added.
const FOLDER_PREFIX: &str = ".optrace-tracer-";
const TRACER_NOTE: &str = "tracer";
const KEPT: &str = "any files of rocprofv3 there hold the whole environment, so delete the folder when you are done";

/// How the command ended.
#[derive(Clone, Copy)]
pub struct Ending {
    pub status: u8,
    /// Some process of it is still running.
    pub lingers: bool,
}

/// Dropping it removes the tool's files.
pub struct Session<'a> {
    tool: &'a Tool,
    request: Request,
    output: PathBuf,
    run: String,
    folder: Folder,
}

impl<'a> Session<'a> {
    /// `output` is absolute.
    pub fn start(tool: &'a Tool, request: &Request, output: &Path, run: &str) -> Result<Self> {
        let mut request = request.clone();
        match tool {
            Tool::Rocprofv3 {
                clash: Some(clash), ..
            } => warn(clash),
            // ncu would otherwise take its time over every kernel outside the window.
            Tool::Ncu(_) if request.is_windowed && request.selection.is_empty() => {
                request.selection.push("*".to_owned());
            }
            _ => {}
        }
        let path = output.to_string_lossy();
        let mut placeholders = path.match_indices(['%', '{']);
        ensure!(
            matches!(tool, Tool::Users | Tool::Missing)
                || !placeholders.any(|(at, _)| path[at + 1..].starts_with(char::is_alphabetic)),
            "rocprofv3 and ncu take a `%` or `{{` in {path} for a placeholder. Cure: choose another output folder"
        );
        let folder = Folder::create(output, &format!("{FOLDER_PREFIX}{run}-"))?;
        Ok(Self {
            tool,
            request,
            output: output.to_owned(),
            run: run.to_owned(),
            folder,
        })
    }

    /// The command line to run instead of `command`. It adjusts the `variables` to set for it.
    pub fn wrap(
        &self,
        command: &[OsString],
        variables: &mut Vec<(&str, OsString)>,
    ) -> Vec<OsString> {
        let folder = self.folder.path();
        let (program, arguments) = match self.tool {
            Tool::Rocprofv3 { program, .. } => {
                variables.push((rocprofv3::FOLDER_VARIABLE, folder.into()));
                // It runs a GPU's kernels one at a time, from whichever queue is ready first. Two
                // ranks could so each start another collective, and wait for each other.
                let is_free = std::env::var_os(rocprofv3::QUEUES_VARIABLE).is_none();
                if is_free && !self.request.counters.is_empty() {
                    variables.push((rocprofv3::QUEUES_VARIABLE, "1".into()));
                }
                (
                    program.path.clone(),
                    program.arguments(folder, &self.request),
                )
            }
            Tool::Ncu(program) => (program.program(), program.arguments(folder, &self.request)),
            Tool::Users | Tool::Missing => return command.to_vec(),
        };
        if !self.request.selection.is_empty() {
            variables.push((SELECTION_VARIABLE, self.request.selection.join("\n").into()));
        }
        let mut words = vec![program.into()];
        words.extend(arguments);
        // The tools run Python themselves, which must not be recorded.
        words.push("/usr/bin/env".into());
        for (name, value) in variables.extract_if(.., |(name, _)| *name == "PYTHONPATH") {
            words.push([name.as_ref(), &*value].join("=".as_ref()));
        }
        // `env` would take such a name for one more variable.
        if command[0].as_encoded_bytes().contains(&b'=') {
            words.extend(["nice", "-n", "0"].map(Into::into));
        }
        words.extend_from_slice(command);
        words
    }

    /// Adds the tool's records to the databases. Returns whether counters were asked for in vain.
    pub fn finish(mut self, outcomes: &mut Vec<Outcome>, ending: Ending) -> bool {
        let mut store = Store {
            output: &self.output,
            outcomes,
            common: self.common(),
            request: &self.request,
            stored: Stored::default(),
        };
        let writers = self.folder.wait_for_writers();
        for writer in writers.iter().filter(|writer| writer.has_records) {
            store.common.problems.push(format!(
                "process {} outlives the command, so its GPU work was not added",
                writer.pid
            ));
        }
        let added = match self.tool {
            Tool::Rocprofv3 { program, clash } => {
                self.add_rocprofv3(program, clash.is_some(), ending, &mut store)
            }
            Tool::Ncu(_) => self.add_ncu(&mut store),
            Tool::Users | Tool::Missing => results::add_notes(&mut store).map(|()| None),
        };
        let added = added.and_then(|failure| self.note_idle_globs(&store).map(|()| failure));
        let failure = added.unwrap_or_else(|error| {
            let what = "the command".to_owned();
            store.outcomes.push(Outcome::Failed { what, error });
            None
        });
        let is_incomplete = store.has_failures();
        let failure = failure.or_else(|| self.missing_counters(&store.stored));
        if let Some(failure) = &failure {
            say(&format!("optrace: error: {failure}"));
        }
        let lingers = ending.lingers || !writers.is_empty();
        let is_written_later = lingers && matches!(self.tool, Tool::Rocprofv3 { .. });
        if is_written_later || is_incomplete && !matches!(self.tool, Tool::Users | Tool::Missing) {
            self.folder.keep();
            let folder = self.folder.path().display();
            warn(&format!(
                "the GPU's records that were not added stay in {folder}; {KEPT}"
            ));
        }
        failure.is_some() || is_incomplete && !self.request.counters.is_empty()
    }

    /// What every database of the run is told.
    fn common(&self) -> About {
        let mut about = About {
            run: Some(self.run.clone()),
            ..About::default()
        };
        let tracer = match self.tool {
            Tool::Rocprofv3 { program, .. } => {
                format!("{} ({})", program.path.display(), program.version)
            }
            Tool::Ncu(program) => format!("{} ({})", program.path.display(), program.version),
            Tool::Users => {
                let warning = "the GPU's work is left to another tool, and is not in this trace";
                about.warnings.push(warning.to_owned());
                "none".to_owned()
            }
            Tool::Missing => {
                about.problems.push(format!(
                    "GPU kernels are not recorded: {}",
                    rocprofv3::MISSING
                ));
                "none".to_owned()
            }
        };
        about.notes.push((TRACER_NOTE.to_owned(), tracer));
        let Request {
            counters,
            selection,
            ..
        } = &self.request;
        if !counters.is_empty() {
            about
                .notes
                .push(("counters".to_owned(), counters.join(",")));
        }
        if !selection.is_empty() {
            let globs = selection.join(",");
            about.warnings.push(format!(
                "it has only the GPU work inside ranges that match {globs}"
            ));
            about.notes.push(("selection".to_owned(), globs));
        }
        about
    }
}

/// Marks as partial the processes whose tool has a folder in one of `folders`, and whose kernels
/// were never added.
pub fn flag_unjoined(trace: &mut Trace, folders: BTreeSet<PathBuf>) {
    let entries = folders.iter().flat_map(fs::read_dir).flatten().flatten();
    let is_tracers = |entry: &fs::DirEntry| {
        entry
            .file_name()
            .to_string_lossy()
            .starts_with(FOLDER_PREFIX)
    };
    let left: Vec<_> = entries.filter(is_tracers).collect();
    for About {
        run,
        notes,
        problems,
        ..
    } in trace.processes.iter_mut().map(|process| &mut process.about)
    {
        let start = format!("{FOLDER_PREFIX}{}-", run.as_deref().unwrap_or_default());
        let own = left
            .iter()
            .find(|entry| entry.file_name().to_string_lossy().starts_with(&start));
        if let Some(own) = own.filter(|_| notes.iter().all(|(key, _)| key != TRACER_NOTE)) {
            problems.push(format!(
                "its GPU work was not added: optrace is still running, or was stopped. What the tracer wrote is in {}; {KEPT}",
                own.path().display()
            ));
        }
    }
}
