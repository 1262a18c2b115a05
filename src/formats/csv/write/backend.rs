//! Copies a marker file as rocprof-compute saves one: each marker's backend moves to a last column.

use std::fs::File;
use std::io;
use std::path::Path;

use anyhow::{Context, Result};

use super::text;
use crate::formats::csv::read::marker_rows;
use crate::formats::csv::read::rows::without_apostrophe;
use crate::formats::input::cannot_read;
use crate::support::terminal::{count, printable, warn};
use crate::trace::marker::split_backend;

const MOST_SAMPLES: usize = 3;

pub fn copy(input: &Path, output: &Path) -> Result<()> {
    let found = marker_rows(input).with_context(|| cannot_read(input))?;
    let has_backend = |names: &[String]| {
        names
            .iter()
            .any(|name| name.eq_ignore_ascii_case("backend"))
    };
    let (mut rows, function) = match found {
        Some((rows, function)) if !has_backend(&rows.names) => (rows, function),
        _ => {
            let why = if found.is_some() {
                "a column Backend already"
            } else {
                "no column Function"
            };
            warn(&format!(
                "{} has {why}, and is copied unchanged",
                input.display()
            ));
            return Ok(io::copy(&mut File::open(input)?, &mut File::create(output)?).map(drop)?);
        }
    };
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
