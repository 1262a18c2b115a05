//! Copies a marker file as rocprof-compute saves one: each marker's backend moves to a last column.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use indicatif::ProgressBar;

use super::text;
use crate::formats::csv::read::rows::{Rows, without_apostrophe};
use crate::formats::input::cannot_read;
use crate::formats::source::Source;
use crate::support::terminal::{count, printable, warn};
use crate::trace::marker::split_backend;

const MOST_SAMPLES: usize = 3;

pub fn copy(input: &Path, output: &Path) -> Result<()> {
    let place = |names: &[String], name| names.iter().position(|it| it.eq_ignore_ascii_case(name));
    let found = Source::open(input, &ProgressBar::hidden())
        .and_then(|source| Rows::open(source, |names| place(names, "function").is_some()));
    let unchanged = |why| {
        let input_name = input.display();
        warn(&format!("{input_name} has {why}, and is copied unchanged"));
        Ok(io::copy(&mut File::open(input)?, &mut File::create(output)?).map(drop)?)
    };
    let mut rows = match found.with_context(|| cannot_read(input))? {
        None => return unchanged("no column Function"),
        Some(rows) if place(&rows.names, "backend").is_some() => {
            return unchanged("a column Backend already");
        }
        Some(rows) => rows,
    };
    let function = place(&rows.names, "function").expect("the header was found by it");
    rows.free_text = Some(function);
    let mut writer = csv::Writer::from_path(output)?;
    writer.write_record(rows.names.iter().map(String::as_str).chain(["Backend"]))?;
    let (mut unknown, mut samples) = (0_u64, Vec::new());
    while rows
        .advance()
        .with_context(|| format!("{}: line {}", cannot_read(input), rows.line))?
    {
        let (marker, backend) = split_backend(without_apostrophe(&rows.cells[function]));
        if backend.is_none() {
            unknown += 1;
            samples
                .extend((samples.len() < MOST_SAMPLES).then(|| format!("`{}`", printable(marker))));
        }
        let marker = text(marker);
        let cells = rows
            .cells
            .iter()
            .enumerate()
            .map(|(place, cell)| if place == function { &marker } else { cell });
        writer.write_record(cells.chain([backend.unwrap_or("unknown")]))?;
    }
    if unknown > 0 {
        warn(&format!(
            "the backend is unknown in {}, such as {}",
            count(unknown, "row"),
            samples.join(", ")
        ));
    }
    Ok(writer.flush()?)
}
