//! Reads the files of a large job one at a time, each into a trace of its own.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::ProgressBar;

use super::{Input, Reader, duplicates, list, progress, roofs, table};
use crate::formats::input::size;
use crate::formats::parquet;
use crate::protocol::note::Topic;
use crate::support::files::size_below;
use crate::trace::{Process, Roofs, Trace};

/// With fewer, it costs more to read some of them twice than the cores gain.
const LEAST_FILES: usize = 32;
/// From this size as databases on, memory matters more than that.
const LEAST_BYTES: u64 = 2 << 30;
/// A database takes about so many times the bytes of Parquet.
const PARQUET_GAIN: u64 = 75;

pub struct Parts<'a> {
    paths: &'a [PathBuf],
    inputs: Vec<Input>,
    roofs: Vec<Roofs>,
    bar: ProgressBar,
}

impl<'a> Parts<'a> {
    /// `None` if the files are few and small, or some need each other, or cannot be read twice.
    pub fn of(paths: &'a [PathBuf]) -> Result<Option<Self>> {
        let (families, links) = list(paths, &[])?;
        let inputs: Vec<_> = families.into_iter().flatten().collect();
        let stands_alone = |it: &Input| table::family(&it.path).1.is_none() && it.path.is_file();
        let bytes = |it: &Input| match parquet::names::is_process_file(&it.path) {
            true => PARQUET_GAIN * size_below(&it.path.with_file_name(".")),
            false => size(&it.path),
        };
        let is_large = inputs.len() >= LEAST_FILES
            || inputs.len() > 2 && inputs.iter().map(bytes).sum::<u64>() >= LEAST_BYTES;
        if !is_large || !links.is_empty() || !inputs.iter().all(stands_alone) {
            return Ok(None);
        }
        let Ok(roofs) = roofs::stored(inputs.iter().map(|it| &it.path), paths) else {
            return Ok(None);
        };
        let bar = progress(inputs.iter())?;
        Ok(Some(Self {
            paths,
            inputs,
            roofs,
            bar,
        }))
    }

    pub fn count(&self) -> usize {
        self.inputs.len()
    }

    /// It has no process if the file is no trace.
    pub fn read(&self, number: usize) -> Result<Trace> {
        let mut reader = Reader::new(self.bar.clone());
        reader.family(&self.inputs[number..=number], |_| false)?;
        let mut trace = reader.finish()?;
        trace.roofs = roofs::with_carried(self.roofs.clone(), &trace)?;
        Ok(trace)
    }

    /// Whether reading all at once gives the same processes as `outline` has of the parts.
    pub fn add_up_to(&self, outline: &Trace) -> bool {
        // Without either, it may be from a CSV file or a digest, which count by what lies beside them.
        let is_of_a_job = |it: &Process| it.about.rank.is_some() || it.about.run.is_some();
        let processes = &outline.processes;
        !processes.is_empty()
            && processes.iter().all(is_of_a_job)
            && (processes.iter()).all(|it| it.about.note(Topic::Counters).is_none())
            && duplicates::are_distinct(processes)
            && roofs::stored(outline.files.iter(), self.paths).is_ok_and(|it| it == self.roofs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_files_are_read_apart_only_if_they_are_large() {
        for (name, bytes, is_apart) in [
            ("a.db", 1 << 20, false),
            ("a.db", 1 << 30, true),
            ("process.parquet", 16 << 20, true),
        ] {
            let folder = tempfile::tempdir().unwrap();
            for rank in ["0", "1", "2"].map(|it| folder.path().join(it)) {
                std::fs::create_dir(&rank).unwrap();
                let file = std::fs::File::create(rank.join(name)).unwrap();
                file.set_len(bytes).unwrap();
            }
            let paths = [folder.path().to_owned()];
            assert_eq!(Parts::of(&paths).unwrap().is_some(), is_apart, "{name}");
        }
    }
}
