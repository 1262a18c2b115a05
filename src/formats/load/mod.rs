//! Reads files and folders, in any format that we know, into one trace. It never changes them.

mod duplicates;
mod implausible;
mod json;
pub mod parts;
mod passes;
mod replays;
pub mod roofs;
#[cfg(test)]
mod tests;
mod unmatched_passes;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::csv::read::{self as table, CsvFile, Run};
use super::input::{NotATrace, cannot_read, size};
use super::operators::emitted;
use super::rocpd::read::database::Database;
use super::source::{Content, Source};
use super::{analysis_db, nsys, parquet, rocpd};
use crate::support::files::{files_and_links_under, is_gone};
use crate::support::secrets;
use crate::trace::{About, Draft, Process, Tables, Trace};
use duplicates::Format;

/// Reads files, and all traces under folders, less those in `left_out`. A terminal gets a progress bar.
pub fn read(paths: &[PathBuf], left_out: &[PathBuf]) -> Result<Trace> {
    read_live(paths, left_out, |_| false)
}

/// As [`read`], where `is_live` tells whether `optrace profile` is still writing into a folder. There,
/// a database may be unborn, and there may be none yet.
pub fn read_live(
    paths: &[PathBuf],
    left_out: &[PathBuf],
    is_live: fn(&Path) -> bool,
) -> Result<Trace> {
    let live = paths.iter().find(|path| is_live(path));
    let (families, skipped) = list(paths, left_out)?;
    let mut reader = Reader::new(progress(families.iter().flatten())?);
    reader.skipped = skipped;
    for family in &families {
        reader.family(family, is_live)?;
    }
    if let Some(folder) = live.filter(|_| reader.processes.is_empty()) {
        reader.add_unborn(folder);
    }
    let mut trace = reader.finish()?;
    if trace.processes.is_empty() {
        let names = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy())).join(", ");
        let first = format!("{names} holds no rocpd database, and no other trace");
        bail!([vec![first], trace.skipped].concat().join("\n  "));
    }
    trace.roofs = roofs::of(&trace, paths)?;
    Ok(trace)
}

/// The files by [family](table::family), and the links that were passed over.
fn list(paths: &[PathBuf], left_out: &[PathBuf]) -> Result<(Vec<Vec<Input>>, Vec<String>)> {
    let (mut inputs, mut skipped) = (Vec::new(), Vec::new());
    for path in paths {
        let named = !(fs::metadata(path).with_context(|| cannot_read(path))?).is_dir();
        let (files, links) = match named {
            true => (vec![path.clone()], Vec::new()),
            false => files_and_links_under(path).with_context(|| cannot_read(path))?,
        };
        inputs.extend(files.into_iter().map(|path| Input { path, named }));
        for link in links.iter().filter(|link| !paths.contains(link)) {
            let why = "it is a link to a folder; name it to read it";
            skipped.push(format!("{}: {why}", link.display()));
        }
    }
    let left_out: BTreeSet<_> = left_out.iter().map(PathBuf::as_path).collect();
    // A process in Parquet is a folder.
    let is_left_out = |file: &Path| file.ancestors().take(2).any(|it| left_out.contains(it));
    inputs.retain(|input| !is_left_out(&input.path) && !input.is_log());
    leave_out_tables(&mut inputs);
    let mut families: BTreeMap<_, Vec<Input>> = BTreeMap::new();
    for input in inputs {
        families
            .entry(table::family(&input.path))
            .or_default()
            .push(input);
    }
    Ok((families.into_values().collect(), skipped))
}

fn progress<'a>(inputs: impl Iterator<Item = &'a Input>) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("reading {wide_bar} {bytes}/{total_bytes}")?;
    let bar = ProgressBar::new(inputs.map(|input| size(&input.path)).sum());
    Ok(bar.with_style(style).with_finish(ProgressFinish::AndClear))
}

/// The tables of a process in Parquet are read with its own file.
fn leave_out_tables(inputs: &mut Vec<Input>) {
    let paths = inputs.iter().map(|input| &input.path);
    let heads = paths.filter(|path| parquet::names::is_process_file(path));
    let heads: BTreeSet<_> = heads.cloned().collect();
    let head = |input: &Input| parquet::names::process_file_of(&input.path);
    inputs.retain(|input| !head(input).is_some_and(|head| heads.contains(&head)));
}

struct Input {
    path: PathBuf,
    /// The user named this very file.
    named: bool,
}

impl Input {
    /// SQLite's logs come and go with each transaction, and are read with their database.
    fn is_log(&self) -> bool {
        let name = table::plain_name(&self.path);
        [".db-journal", ".db-wal", ".db-shm"]
            .iter()
            .any(|ending| name.ends_with(ending))
    }

    /// Whether `error` means that it was deleted after its folder was listed.
    fn has_vanished(&self, error: &anyhow::Error) -> bool {
        // A failure to copy it has a context, and is about the copy.
        let is_own = error.chain().count() == 1;
        !self.named
            && is_own
            && error.downcast_ref().is_some_and(is_gone)
            && !self.path.is_symlink()
    }

    /// Whether `error` is what a database gives before its first commit.
    fn may_be_unborn(&self, error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(NotATrace::Other(_)))
            && table::plain_name(&self.path).ends_with("_results.db")
    }

    /// Its name promises a trace, so that other content means damage.
    fn is_promising(&self) -> bool {
        let name = table::plain_name(&self.path);
        let endings = [".db", "_results.json", ".trace.json"];
        table::family(&self.path).1.is_some() || endings.iter().any(|ending| name.ends_with(ending))
    }
}

struct Reader {
    tables: Tables,
    processes: Vec<(Format, Process)>,
    files: Vec<PathBuf>,
    skipped: Vec<String>,
    bar: ProgressBar,
}

impl Reader {
    fn new(bar: ProgressBar) -> Self {
        Self {
            tables: Tables::default(),
            processes: Vec::new(),
            files: Vec::new(),
            skipped: Vec::new(),
            bar,
        }
    }

    /// Reads files that may be one run's CSV files.
    fn family(&mut self, inputs: &[Input], is_live: fn(&Path) -> bool) -> Result<()> {
        let mut tables = Vec::new();
        for input in inputs {
            let mut result = self.file(&input.path);
            if result
                .as_ref()
                .is_err_and(|error| input.may_be_unborn(error))
            {
                if is_live(&input.path.with_file_name(".")) {
                    self.add_unborn(&input.path);
                    self.files.push(input.path.clone());
                    continue;
                }
                // Its job may have ended just now.
                result = self.file(&input.path);
            }
            let error = match result {
                Ok(table) => {
                    tables.extend(table);
                    self.files.push(input.path.clone());
                    continue;
                }
                Err(error) if input.has_vanished(&error) => continue,
                Err(error) => error,
            };
            let may_be_other = !input.named && !input.is_promising();
            let why = match error.downcast_ref() {
                Some(NotATrace::LookAlike(why)) if !input.named => why,
                Some(NotATrace::Unread(why)) if may_be_other => why,
                Some(NotATrace::Other(_)) if may_be_other => continue,
                _ => return Err(error.context(cannot_read(&input.path))),
            };
            self.skipped
                .push(format!("{}: {why}", input.path.display()));
        }
        for files in table::runs(tables) {
            let mut run = Run::default();
            let first = files[0].path.clone();
            for file in files {
                let path = file.path.clone();
                run.read(file, &mut self.tables)
                    .with_context(|| cannot_read(&path))?;
            }
            let drafts = run.finish(&first, &self.tables);
            self.add(Format::Table, drafts)
                .with_context(|| cannot_read(&first))?;
        }
        Ok(())
    }

    /// A CSV file is only opened, as it needs its siblings.
    fn file(&mut self, path: &Path) -> Result<Option<CsvFile>> {
        if parquet::names::is_process_file(path) {
            let draft = parquet::read::read(path, &mut self.tables)?;
            // What lies beside a database, such as roofs, lies beside this folder.
            self.files.push(draft.process.file.clone());
            return self.add(Format::Parquet, vec![draft]).map(|()| None);
        }
        let (source, tables) = (Source::open(path, &self.bar)?, &mut self.tables);
        let (format, drafts) = match source.content {
            Content::Text => return CsvFile::open(path, source).map(Some),
            Content::Parquet => match parquet::read::refuse(path)? {},
            Content::Json => (Format::Json, json::read(path, source, tables)?),
            Content::Sqlite => match Database::open(path, source.into_stream())? {
                export if nsys::is_export(&export) => {
                    (Format::Table, nsys::read(path, &export, tables)?)
                }
                analysis if analysis_db::is_one(&analysis) => (
                    match analysis_db::is_ours(&analysis) {
                        true => Format::Table,
                        false => Format::Digest,
                    },
                    analysis_db::read(path, &analysis, tables)?,
                ),
                plain if plain.has_plain_tables() => {
                    (Format::Table, table::sqlite::read(path, &plain, tables)?)
                }
                database => (
                    Format::Rocpd,
                    rocpd::read::read(path, database, tables, &self.bar)?,
                ),
            },
        };
        self.add(format, drafts).map(|()| None)
    }

    fn add(&mut self, format: Format, drafts: Vec<Draft>) -> Result<()> {
        for draft in drafts {
            let mut process = draft.finish(&mut self.tables)?;
            process.finish_shedding(&self.tables);
            emitted::convert(&mut process, &mut self.tables)?;
            let about = &mut process.about;
            about.command = secrets::mask_words(&about.command);
            for text in about.problems.iter_mut().chain(&mut about.warnings) {
                *text = secrets::mask(text);
            }
            self.processes.push((format, process));
        }
        Ok(())
    }

    /// Stands in for a process whose records are not stored yet.
    fn add_unborn(&mut self, path: &Path) {
        let about = About {
            problems: vec![
                "nothing is stored in it yet: optrace is still running, or was stopped".to_owned(),
            ],
            ..About::default()
        };
        self.processes
            .push((Format::Table, Process::new(path, about)));
    }

    fn finish(mut self) -> Result<Trace> {
        duplicates::refuse_repeated_guids(&self.processes)?;
        duplicates::remove_digests(&mut self.processes, &mut self.skipped);
        for (_, process) in &mut self.processes {
            replays::fold(process, &self.tables);
        }
        let mut processes = duplicates::remove(self.processes, &self.tables, &mut self.skipped);
        duplicates::flag_halves(&mut processes);
        processes
            .iter_mut()
            .for_each(|process| implausible::flag(process, &self.tables));
        let mut processes = passes::merge(processes, &self.tables, &mut self.skipped);
        unmatched_passes::remove(&mut processes, &self.tables, &mut self.skipped);
        Ok(Trace {
            tables: self.tables,
            processes,
            files: self.files,
            skipped: self.skipped,
            roofs: Vec::new(),
        })
    }
}
