//! One view of `optrace analyze`, with plain numbers.

use anyhow::Result;

use super::text;
use crate::analyze::views::{Cell, Sheet};

/// A sheet without rows gives no text at all.
pub fn render(sheet: &Sheet) -> Result<String> {
    let columns = sheet.columns.iter().enumerate();
    let columns: Vec<_> = columns.filter(|(_, it)| !it.field.is_empty()).collect();
    if columns.is_empty() {
        return Ok(String::new());
    }
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(columns.iter().map(|(_, column)| text(&column.field)))?;
    for row in &sheet.rows {
        writer.write_record(columns.iter().map(|&(at, _)| spelled(&row.cells[at])))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

fn spelled(cell: &Cell) -> String {
    match *cell {
        Cell::Text(ref words) => text(words),
        Cell::Count(number) | Cell::Time(number) | Cell::Bytes(number) => number.to_string(),
        Cell::Share(_, 0) | Cell::Blank | Cell::Unknown => String::new(),
        Cell::Share(part, whole) => format!("{:.4}", 100.0 * part as f64 / whole as f64),
        Cell::BytesPerSecond(rate) => format!("{rate:.0}"),
        Cell::Reading(value, _) => value.to_string(),
    }
}
