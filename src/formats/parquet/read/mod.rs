//! Reads a process's folder.

mod folder;
mod records;

use std::fs;
use std::path::Path;

use anyhow::{Result, bail};

use super::file::Decoder;
use super::names::{self, PROCESS_FILE};
use super::tables::{ConfigRow, ProcessRow, StepRow};
use crate::formats::input::{NotATrace, UNFINISHED};
use crate::trace::{About, Agent, Draft, Nesting, Process, Tables};
use folder::Folder;

/// `file` is the folder's [`PROCESS_FILE`].
pub fn read(file: &Path, tables: &mut Tables) -> Result<Draft> {
    let mut row = folder::process_row(file)?;
    loop {
        let dropped = row.dropped_parts();
        let draft = read_parts(file, row, tables);
        // A job that still runs may have dropped some of them meanwhile.
        match folder::process_row(file) {
            Ok(newer) if newer.dropped_parts() > dropped && !is_whole(&draft) => row = newer,
            // Or all, with the folder.
            Err(gone) if draft.is_err() => return Err(gone),
            _ => return draft,
        }
    }
}

/// But for the end that a running job lacks.
fn is_whole(draft: &Result<Draft>) -> bool {
    (draft.as_ref()).is_ok_and(|it| it.process.about.problems.iter().all(|it| it == UNFINISHED))
}

fn read_parts(file: &Path, row: ProcessRow, tables: &mut Tables) -> Result<Draft> {
    let path = file.parent().filter(|it| it.file_name().is_some());
    let path = &path.map_or_else(
        || fs::canonicalize(file.with_file_name(".")),
        |it| Ok(it.to_owned()),
    )?;
    let (folder, is_finished) = (Folder::open(path, &row)?, row.finished);
    let (mut about, agents) = row.about();
    about
        .problems
        .extend((!is_finished).then(|| UNFINISHED.to_owned()));
    folder.note_gaps(&mut about)?;
    folder.each(|row: StepRow| {
        about.steps.push(row.time()?);
        Ok(())
    })?;
    if let Some((lacking, _)) = (0..)
        .zip(&about.steps)
        .find(|(index, it)| it.index != *index)
    {
        (about.problems).push(format!("it lacks the time of step {lacking}"));
    }
    let mut process = Process::new(path, about);
    process.agents = agents;
    let nesting = Nesting::ById(records::ranges(&folder, &mut process, tables)?);
    records::kernels(&folder, &mut process, tables)?;
    records::counters(&folder, &mut process, tables)?;
    records::copies(&folder, &mut process, tables)?;
    records::allocations(&folder, &mut process, tables)?;
    records::memory(&folder, &mut process, tables)?;
    Ok(Draft { process, nesting })
}

/// What a process's folder says of it. It reads no record.
pub fn about(folder: &Path) -> Result<About> {
    Ok(folder::process_row(&folder.join(PROCESS_FILE))?.about().0)
}

/// The agent that ran the process's first kernel, with its index.
pub fn first_gpu(path: &Path) -> Result<Option<(u32, Agent)>> {
    let mut row = folder::process_row(&path.join(PROCESS_FILE))?;
    let first = Folder::open(path, &row)?.first::<ConfigRow>()?;
    Ok(first.and_then(|config| row.agents.0.remove_entry(&config.agent)))
}

/// Says why a Parquet file that has no [`PROCESS_FILE`] with it is not read.
pub fn refuse(file: &Path) -> Result<std::convert::Infallible> {
    /// Ours are far smaller, and a job's data may be far larger.
    const MOST_BYTES: u64 = 256 << 20;
    if file.extension() == Some("gz".as_ref()) && names::is_process_file(&file.with_extension("")) {
        bail!("a process in Parquet is not read from gzip; unpack its folder with `gunzip -r`");
    }
    let is_ours = names::table_and_part(file).is_some()
        && fs::metadata(file)?.len() <= MOST_BYTES
        && Decoder::new(fs::read(file)?).is_ok();
    if !is_ours {
        let why = format!("it is a Parquet file, but no {PROCESS_FILE} of optrace's");
        bail!(NotATrace::Other(why));
    } else if file.with_file_name(PROCESS_FILE).exists() {
        bail!("it is one table of a process; name its folder");
    }
    bail!("its folder lacks {PROCESS_FILE}")
}
