//! CSV files, as rocprofv3 and rocprof-compute write them. Unlike rocprofv3, we escape quotes.

pub mod backend;
mod compute;
mod rocprofv3;

use std::fmt::Display;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use csv::{QuoteStyle, Writer, WriterBuilder};

use super::read::rows::needs_apostrophe;
use crate::trace::{Shape, Trace};

pub fn write(trace: &Trace, kernel_rename: bool, folder: &Path) -> Result<()> {
    for (process, number) in trace
        .processes
        .iter()
        .zip(crate::formats::identity::process_numbers(trace))
    {
        rocprofv3::write(process, &trace.tables, kernel_rename, &|kind| {
            folder.join(format!("{number}_{kind}.csv"))
        })?;
    }
    compute::write(trace, folder)
}

/// A file that comes into being with its first row.
struct Sheet {
    path: PathBuf,
    /// The names, joined by commas.
    header: String,
    writer: Option<Writer<File>>,
}

impl Sheet {
    fn new(path: PathBuf, header: &str) -> Self {
        Self {
            path,
            header: header.to_owned(),
            writer: None,
        }
    }

    /// Writes the cells of all `parts` as one row.
    fn row(&mut self, parts: &[&[&dyn Display]]) -> Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            unopened => {
                self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
                let mut writer = WriterBuilder::new()
                    .quote_style(QuoteStyle::NonNumeric)
                    .from_path(&self.path)?;
                writer.write_record(self.header.split(','))?;
                unopened.insert(writer)
            }
        };
        Ok(writer.write_record(parts.iter().copied().flatten().map(ToString::to_string))?)
    }

    fn finish(self) -> Result<()> {
        Ok(self.writer.map_or(Ok(()), |mut writer| writer.flush())?)
    }
}

/// Text from the trace, which a spreadsheet must not run as a formula.
fn text(text: &str) -> String {
    if needs_apostrophe(text) {
        format!("'{text}")
    } else {
        text.to_owned()
    }
}

fn resources(shape: &Shape) -> [&dyn Display; 5] {
    let registers = &shape.registers;
    [
        &shape.lds,
        &shape.scratch,
        &registers.vector,
        &registers.accumulator,
        &registers.scalar,
    ]
}

fn product(sizes: [u64; 3]) -> u64 {
    sizes.into_iter().fold(1, u64::saturating_mul)
}
