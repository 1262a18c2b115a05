//! CSV files, as rocprofv3 and rocprof-compute write them. Unlike rocprofv3, we escape quotes.

pub mod backend;
mod cells;
mod compute;
mod flat;
mod lanes;
mod rocprofv3;
pub mod view;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use csv::{QuoteStyle, Writer, WriterBuilder};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::read::rows::needs_apostrophe;
use crate::formats::identity::process_numbers;
use crate::trace::Trace;

/// With `is_flat`, rocprof-compute's pair has flat markers, and is gzipped.
pub fn write(trace: &Trace, kernel_rename: bool, is_flat: bool, folder: &Path) -> Result<()> {
    for (process, number) in trace.processes.iter().zip(process_numbers(trace)) {
        let sheet = |kind: &str, header| Sheet::new(folder, &format!("{number}_{kind}"), header);
        rocprofv3::write_regions(process, &trace.tables, &sheet)?;
        rocprofv3::write_work(process, &trace.tables, kernel_rename, &sheet)?;
    }
    match is_flat {
        true => compute::write_flat(trace, folder),
        false => compute::write_stacked(trace, folder),
    }
}

/// A file that comes into being with its first row.
struct Sheet {
    path: PathBuf,
    columns: Vec<&'static str>,
    writer: Option<Writer<Sink>>,
}

impl Sheet {
    /// `header` has the columns' names, joined by commas.
    fn new(folder: &Path, name: &str, header: &'static str) -> Self {
        Self {
            path: folder.join(format!("{name}.csv")),
            columns: header.split(',').collect(),
            writer: None,
        }
    }

    fn gzipped(mut self) -> Self {
        self.path.as_mut_os_string().push(".gz");
        self
    }

    /// `cell` is asked for each column by its name.
    fn row(&mut self, cell: impl FnMut(&str) -> String) -> Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            unopened => {
                self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
                let sink = match File::create(&self.path)? {
                    file if self.path.extension() == Some("gz".as_ref()) => {
                        Sink::Gzipped(Box::new(GzEncoder::new(file, Compression::default())))
                    }
                    file => Sink::Plain(file),
                };
                let mut writer = WriterBuilder::new()
                    .quote_style(QuoteStyle::NonNumeric)
                    .buffer_capacity(1 << 16)
                    .from_writer(sink);
                writer.write_record(&self.columns)?;
                unopened.insert(writer)
            }
        };
        Ok(writer.write_record(self.columns.iter().copied().map(cell))?)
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
        let sink = self.writer.map(Writer::into_inner).transpose();
        if let Some(Sink::Gzipped(packer)) = sink.map_err(csv::IntoInnerError::into_error)? {
            packer.finish()?;
        }
        Ok(())
    }
}

enum Sink {
    Plain(File),
    Gzipped(Box<GzEncoder<File>>),
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => file.write(bytes),
            Self::Gzipped(packer) => packer.write(bytes),
        }
    }

    /// A file has no buffer, and [`Sheet::finish`] empties the packer's.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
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
