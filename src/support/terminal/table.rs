//! Columns of text.

use std::fmt::Write;

use super::{count, printable};

/// A longer cell pushes only its own row aside.
const WIDEST_COLUMN: usize = 70;

pub struct Table {
    title: String,
    is_left: Vec<bool>,
    /// The headings first.
    rows: Vec<Vec<String>>,
    all_rows: usize,
}

impl Table {
    /// A heading that starts with `<` stands over text, and any other over numbers. `all_rows` counts
    /// those too that will be left out.
    pub fn new(title: &str, headings: &[&str], all_rows: usize) -> Self {
        let shown = |heading: &&str| printable(heading.trim_start_matches('<'));
        Self {
            title: title.to_owned(),
            is_left: headings.iter().map(|it| it.starts_with('<')).collect(),
            rows: vec![headings.iter().map(shown).collect()],
            all_rows,
        }
    }

    pub fn row(&mut self, cells: Vec<String>) {
        self.rows
            .push(cells.iter().map(|cell| printable(cell)).collect());
    }

    /// Starts with a blank line. A table without rows is nothing.
    pub fn render(&self) -> String {
        if self.all_rows == 0 {
            return String::new();
        }
        let width = |column: usize| {
            let lengths = self.rows.iter().map(|row| row[column].chars().count());
            lengths.max().unwrap_or(0).min(WIDEST_COLUMN)
        };
        let widths: Vec<_> = (0..self.is_left.len()).map(width).collect();
        let mut text = format!("\n{}\n", self.title);
        for row in &self.rows {
            let mut line = String::new();
            for ((cell, &width), &is_left) in row.iter().zip(&widths).zip(&self.is_left) {
                let _ = if is_left {
                    write!(line, "  {cell:<width$}")
                } else {
                    write!(line, "  {cell:>width$}")
                };
            }
            let _ = writeln!(text, "{}", line.trim_end());
        }
        if let hidden @ 1.. = self.all_rows + 1 - self.rows.len() {
            let lines = count(hidden, "more line");
            let _ = writeln!(text, "  {lines} not shown; --all shows them.");
        }
        text
    }
}
