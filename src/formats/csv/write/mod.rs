//! CSV files, as rocprofv3 and rocprof-compute write them. Unlike rocprofv3, we escape quotes.

pub mod backend;
mod cells;
mod compute;
mod rocprofv3;
pub mod view;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;
use csv::{QuoteStyle, Writer, WriterBuilder};

use super::read::rows::needs_apostrophe;
use crate::formats::identity::process_numbers;
use crate::trace::Trace;

pub fn write(trace: &Trace, kernel_rename: bool, folder: &Path) -> Result<()> {
    for (process, number) in trace.processes.iter().zip(process_numbers(trace)) {
        let sheet = |kind: &str, header| Sheet::new(folder, &format!("{number}_{kind}"), header);
        rocprofv3::write_regions(process, &trace.tables, &sheet)?;
        rocprofv3::write_work(process, &trace.tables, kernel_rename, &sheet)?;
    }
    compute::write(trace, folder)
}

/// A file that comes into being with its first row.
struct Sheet {
    path: PathBuf,
    /// The names, joined by commas.
    header: &'static str,
    writer: Option<Writer<File>>,
}

impl Sheet {
    fn new(folder: &Path, name: &str, header: &'static str) -> Self {
        Self {
            path: folder.join(format!("{name}.csv")),
            header,
            writer: None,
        }
    }

    /// `cell` is asked for each column by its name.
    fn row(&mut self, cell: impl FnMut(&str) -> String) -> Result<()> {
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
        Ok(writer.write_record(self.header.split(',').map(cell))?)
    }

    /// A row for each of a kernel's counters.
    fn rows(&mut self, counters: &[(&str, f64)], cell: impl Fn(&str) -> String) -> Result<()> {
        counters.iter().try_for_each(|(name, value)| {
            self.row(|column| match column {
                "Counter_Name" => text(name),
                "Counter_Value" => value.to_string(),
                _ => cell(column),
            })
        })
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
