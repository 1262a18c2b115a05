//! Reads the files of a large job one at a time, each into a trace of its own.

use std::path::PathBuf;

use anyhow::Result;
use indicatif::ProgressBar;

use super::{Input, Reader, duplicates, list, progress, roofs, table};
use crate::protocol::note::Topic;
use crate::trace::{Process, Roofs, Trace};

/// With fewer, it costs more to read some of them twice than the cores gain.
const LEAST_FILES: usize = 32;

pub struct Parts<'a> {
    paths: &'a [PathBuf],
    inputs: Vec<Input>,
    roofs: Vec<Roofs>,
    bar: ProgressBar,
}

impl<'a> Parts<'a> {
    /// `None` if the files are few, or some need each other, or cannot be read twice.
    pub fn of(paths: &'a [PathBuf]) -> Result<Option<Self>> {
        let (families, links) = list(paths, &[])?;
        let inputs: Vec<_> = families.into_iter().flatten().collect();
        let stands_alone = |it: &Input| table::family(&it.path).1.is_none() && it.path.is_file();
        if inputs.len() < LEAST_FILES || !links.is_empty() || !inputs.iter().all(stands_alone) {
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
