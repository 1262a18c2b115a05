//! One CSV file, in which every cell is quoted unless it reads as a number.
//!
//! The `csv` crate tells that by parsing each cell, which takes longer than all the rest.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;

use crate::formats::csv::read::rows::needs_apostrophe;

const BUFFER_BYTES: usize = 1 << 17;

pub enum Cell<'a> {
    Number(u64),
    Real(f64),
    /// A spreadsheet will not run it as a formula.
    Text(Cow<'a, str>),
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Number(number) => out.extend(itoa::Buffer::new().format(*number).as_bytes()),
            Self::Real(value) => out.extend(value.to_string().as_bytes()),
            Self::Text(text) if needs_apostrophe(text) => quote(&format!("'{text}"), out),
            Self::Text(text) if text.parse::<f64>().is_ok() => out.extend(text.as_bytes()),
            Self::Text(text) => quote(text, out),
        }
    }
}

fn quote(text: &str, out: &mut Vec<u8>) {
    let (text, mut copied) = (text.as_bytes(), 0);
    out.push(b'"');
    // Each quote ends one piece and starts the next.
    for at in memchr::memchr_iter(b'"', text) {
        out.extend(&text[copied..=at]);
        copied = at;
    }
    out.extend(&text[copied..]);
    out.push(b'"');
}

fn write_row<'a>(cells: impl Iterator<Item = Cell<'a>>, out: &mut Vec<u8>) {
    for cell in cells {
        cell.write(out);
        out.push(b',');
    }
    out.pop();
    out.push(b'\n');
}

/// A file that comes into being with its first row.
pub struct Sheet {
    path: PathBuf,
    columns: Vec<&'static str>,
    sink: Option<Sink>,
    unwritten: Vec<u8>,
}

enum Sink {
    Plain(File),
    Gzipped(Box<GzEncoder<File>>),
}

impl Sheet {
    /// `header` has the columns' names, joined by commas.
    pub fn new(folder: &Path, name: &str, header: &'static str) -> Self {
        Self {
            path: folder.join(format!("{name}.csv")),
            columns: header.split(',').collect(),
            sink: None,
            unwritten: Vec::new(),
        }
    }

    pub fn gzipped(mut self) -> Self {
        self.path.as_mut_os_string().push(".gz");
        self
    }

    /// `cell` is asked for each column by its name.
    pub fn row<'a>(&mut self, cell: impl FnMut(&str) -> Cell<'a>) -> Result<()> {
        if self.sink.is_none() {
            self.open()?;
        }
        write_row(self.columns.iter().copied().map(cell), &mut self.unwritten);
        if self.unwritten.len() >= BUFFER_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    /// A row for each of a kernel's counters.
    pub fn rows<'a>(
        &mut self,
        counters: &[(&'a str, f64)],
        cell: impl Fn(&str) -> Cell<'a>,
    ) -> Result<()> {
        counters.iter().try_for_each(|&(name, value)| {
            self.row(|column| match column {
                "Counter_Name" => Cell::text(name),
                "Counter_Value" => Cell::Real(value),
                _ => cell(column),
            })
        })
    }

    pub fn finish(mut self) -> Result<()> {
        self.flush()?;
        if let Some(Sink::Gzipped(packer)) = self.sink {
            packer.finish()?;
        }
        Ok(())
    }

    fn open(&mut self) -> io::Result<()> {
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        self.sink = Some(match File::create(&self.path)? {
            file if self.path.extension() == Some("gz".as_ref()) => {
                Sink::Gzipped(Box::new(GzEncoder::new(file, Compression::default())))
            }
            file => Sink::Plain(file),
        });
        let names = self.columns.iter().copied().map(Cell::text);
        write_row(names, &mut self.unwritten);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.sink {
            Some(Sink::Plain(file)) => file.write_all(&self.unwritten)?,
            Some(Sink::Gzipped(packer)) => packer.write_all(&self.unwritten)?,
            None => {}
        }
        self.unwritten.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_row_is_as_the_csv_crate_writes_it(
            text in "(\"|,|\n|\r|é|1|\\.|e|inf|NaN| |-|=|'){0,4}",
            number: u64,
            real in prop::num::f64::ANY,
        ) {
            let mut ours = Vec::new();
            write_row([Cell::text(&text), Cell::Number(number), Cell::Real(real)].into_iter(), &mut ours);
            let guard = if needs_apostrophe(&text) { "'" } else { "" };
            let mut theirs = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
            theirs.write_record([format!("{guard}{text}"), number.to_string(), real.to_string()]).unwrap();
            prop_assert_eq!(ours, theirs.into_inner().unwrap());
        }
    }
}
