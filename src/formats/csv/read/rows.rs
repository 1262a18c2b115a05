//! Splits CSV into cells.
//!
//! The `csv` crate cannot do it: rocprofv3 does not escape a quote inside text. Each of its files has
//! just one column of free text, though. So where a row breaks the standard, the cells before that
//! column are counted from the left, those after it from the right, and the rest is the text.

use std::io::{BufRead, Read};

use anyhow::{Result, bail, ensure};
use csv::StringRecord;

use crate::formats::input::MOST_FIELD_BYTES;
use crate::formats::source::Source;
use crate::support::text::{self, CodePage};

/// The header must be among this many first lines.
const MOST_TITLE_LINES: usize = 30;
const MOST_LINES_IN_A_ROW: usize = 1000;
/// A spreadsheet runs a cell that starts with one of these.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// Whether an export puts an apostrophe before this text, which the reader takes off again.
pub fn needs_apostrophe(text: &str) -> bool {
    text.trim_start_matches('\'').starts_with(FORMULA_STARTS)
}

pub fn without_apostrophe(text: &str) -> &str {
    text.strip_prefix('\'')
        .filter(|rest| needs_apostrophe(rest))
        .unwrap_or(text)
}

/// A header's names, less any empty ones at its end.
fn header(line: &str, delimiter: u8) -> Option<Vec<String>> {
    let mut cells = StringRecord::new();
    split(line.trim_end_matches('\r'), delimiter, &mut cells).then_some(())?;
    let mut names: Vec<_> = cells.iter().map(|name| name.trim().to_owned()).collect();
    while names.pop_if(|name| name.is_empty()).is_some() {}
    Some(names)
}

/// The rows below a header.
pub struct Rows {
    pub names: Vec<String>,
    /// The row that was read last.
    pub cells: StringRecord,
    /// Its first line, from 1. Before any row, that of the header.
    pub line: usize,
    /// Whether it has a line end, which a file that was cut short lacks.
    pub is_ended: bool,
    input: Box<dyn BufRead>,
    lines_read: usize,
    line_end: u8,
    pub delimiter: u8,
    /// The place of the one column that may hold anything.
    pub free_text: Option<usize>,
    code_page: CodePage,
    bytes: Vec<u8>,
    text: String,
}

impl Rows {
    /// Reads up to the first line that `is_header`, if there is one.
    pub fn open(source: Source, is_header: impl Fn(&[String]) -> bool) -> Result<Option<Self>> {
        let is_old_mac = source.head.contains('\r') && !source.head.contains('\n');
        let line_end = if is_old_mac { b'\r' } else { b'\n' };
        let lines = (1..=MOST_TITLE_LINES).zip(source.head.split(char::from(line_end)));
        let mut headers = lines.flat_map(|(line, text)| {
            b",;\t|".map(|delimiter| Some((line, delimiter, header(text, delimiter)?)))
        });
        let found = headers.find_map(|found| found.filter(|(.., names)| is_header(names)));
        let Some((line, delimiter, names)) = found else {
            return Ok(None);
        };
        let mut rows = Self {
            names,
            cells: StringRecord::new(),
            line,
            is_ended: true,
            input: Box::new(text::spreadsheet_reader(source.bytes)),
            lines_read: 0,
            line_end,
            delimiter,
            free_text: None,
            code_page: CodePage::default(),
            bytes: Vec::new(),
            text: String::new(),
        };
        (0..line).try_for_each(|_| rows.add_line().map(drop))?;
        Ok(Some(rows))
    }

    /// Moves to the next row, past blank rows and repeated headers. False at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        loop {
            self.text.clear();
            self.line = self.lines_read + 1;
            if !self.add_line()? {
                return Ok(false);
            }
            let is_filler = |character: char| {
                character.is_whitespace()
                    || character == '"'
                    || character == char::from(self.delimiter)
            };
            if self.text.chars().all(is_filler) {
                continue;
            }
            self.complete_row()?;
            let mut pairs = self.cells.iter().zip(&self.names);
            if !pairs
                .all(|(cell, name)| cell.trim_start_matches('\u{feff}').trim_matches('"') == name)
            {
                return Ok(true);
            }
        }
    }

    fn add_line(&mut self) -> Result<bool> {
        self.bytes.clear();
        let room = (MOST_FIELD_BYTES + 1).saturating_sub(self.text.len());
        let mut input = self.input.by_ref().take(room as u64);
        let length = input.read_until(self.line_end, &mut self.bytes)?;
        ensure!(
            length < room,
            "it is longer than {} MiB",
            MOST_FIELD_BYTES >> 20
        );
        self.is_ended = self.bytes.last() == Some(&self.line_end);
        self.lines_read += 1;
        self.text.push_str(&self.code_page.decode(&self.bytes));
        Ok(length > 0)
    }

    /// Reads further lines while a quoted cell is open.
    fn complete_row(&mut self) -> Result<()> {
        let (width, delimiter, free_text) = (self.names.len(), self.delimiter, self.free_text);
        let fits = |cells: &StringRecord| {
            cells.len() >= width && cells.iter().skip(width).all(str::is_empty)
        };
        let repaired = |row: &str, cells: &mut StringRecord| {
            free_text.is_some_and(|place| repair(row, delimiter, place, width, cells).is_some())
        };
        let mut last_line = 0;
        for _ in 0..MOST_LINES_IN_A_ROW {
            let row = self.text.trim_end_matches(['\n', '\r']);
            if split(row, delimiter, &mut self.cells) {
                if fits(&self.cells) {
                    self.cells.truncate(width);
                    return Ok(());
                }
                let hint = if self.is_ended {
                    ""
                } else {
                    "; the file may be cut short"
                };
                bail!(
                    "it has {}, and the header has {width}{hint}",
                    crate::support::terminal::count(self.cells.len(), "cell")
                );
            }
            // A damaged row must not swallow the sound one after it.
            let added = row.get(last_line..).filter(|_| last_line > 0).unwrap_or("");
            let is_row = split(added, delimiter, &mut self.cells) && fits(&self.cells) && width > 1;
            if is_row || repaired(added, &mut self.cells) {
                break;
            }
            if repaired(row, &mut self.cells) {
                return Ok(());
            }
            last_line = self.text.len();
            ensure!(
                self.add_line()?,
                "the file ends inside a quoted cell, so it is cut short"
            );
        }
        bail!("a quoted cell in it is never closed")
    }
}

/// Splits a row by the standard's rules. False if it breaks them, or ends inside quotes.
fn split(row: &str, delimiter: u8, cells: &mut StringRecord) -> bool {
    cells.clear();
    let mut rest = Some(row);
    while let Some(text) = rest {
        match take_cell(text, delimiter, cells) {
            Some(after) => rest = after,
            None => return false,
        }
    }
    true
}

/// Gives what follows the first cell's delimiter, if it has one.
fn take_cell<'a>(
    text: &'a str,
    delimiter: u8,
    cells: &mut StringRecord,
) -> Option<Option<&'a str>> {
    let Some(quoted) = text.trim_start_matches(' ').strip_prefix('"') else {
        let end = text.bytes().position(|byte| byte == delimiter);
        let (cell, after) = end.map_or((text, None), |end| (&text[..end], Some(&text[end + 1..])));
        cells.push_field(cell.trim_matches([' ', '\u{a0}']));
        return Some(after);
    };
    let mut end = memchr::memchr(b'"', quoted.as_bytes())?;
    let has_quotes = quoted.as_bytes().get(end + 1) == Some(&b'"');
    while quoted.as_bytes().get(end + 1) == Some(&b'"') {
        end += 2 + quoted[end + 2..].find('"')?;
    }
    if has_quotes {
        cells.push_field(&quoted[..end].replace("\"\"", "\""));
    } else {
        cells.push_field(&quoted[..end]);
    }
    match quoted[end + 1..].trim_start_matches(' ') {
        "" => Some(None),
        after => (after.as_bytes()[0] == delimiter).then(|| Some(&after[1..])),
    }
}

/// Splits a row whose cell at `place` is quoted, but not escaped.
fn repair(
    row: &str,
    delimiter: u8,
    place: usize,
    width: usize,
    cells: &mut StringRecord,
) -> Option<()> {
    cells.clear();
    let mut rest = row;
    for _ in 0..place {
        rest = take_cell(rest, delimiter, cells)??;
    }
    let mut pieces: Vec<&str> = rest.rsplitn(width - place, char::from(delimiter)).collect();
    cells.push_field(pieces.pop()?.strip_prefix('"')?.strip_suffix('"')?);
    for piece in pieces.into_iter().rev() {
        take_cell(piece, delimiter, cells)?;
        let cell = &cells[cells.len() - 1];
        (!cell.is_empty() && !cell.contains(['"', '\n'])).then_some(())?;
    }
    (cells.len() == width).then_some(())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HEADER: [&str; 5] = ["Domain", "Function", "Id", "Start", "End"];

    fn read(text: &[u8]) -> Result<Vec<Vec<String>>> {
        let source = Source::of(Box::new(std::io::Cursor::new(text.to_vec())))?;
        let found = Rows::open(source, |names| names == HEADER)?;
        let mut records = found.ok_or_else(|| anyhow::anyhow!("it has no header"))?;
        records.free_text = Some(1);
        let mut rows = Vec::new();
        while records.advance()? {
            rows.push(records.cells.iter().map(String::from).collect());
        }
        Ok(rows)
    }

    fn rows(names: &[String]) -> Vec<Vec<String>> {
        let row = |name: &String| {
            ["MARKER", name, "1", "20", "300"]
                .map(String::from)
                .to_vec()
        };
        names.iter().map(row).collect()
    }

    fn as_rocprofv3(names: &[String]) -> String {
        let lines = names
            .iter()
            .map(|name| format!("\"MARKER\",\"{name}\",1,20,300\n"));
        lines.fold(HEADER.join(",") + "\n", |text, line| text + &line)
    }

    #[test]
    fn a_damaged_row_does_not_swallow_the_next() {
        let text =
            "Domain,Function,Id,Start,End\n\"MARKER\",\"cut sho\n\"MARKER\",\"whole\",1,20,300\n";
        assert!(
            read(text.as_bytes())
                .unwrap_err()
                .to_string()
                .contains("never closed")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn what_a_standard_writer_wrote_comes_back(
            names in prop::collection::vec("x(a|é|\"|,|;|\t|\n|\r\n| |7){0,8}y?\"?", 1..5),
            delimiter in prop::sample::select(&b",;\t"[..]),
            crlf: bool,
            quote_all: bool,
        ) {
            // Spaces around a bare cell are padding.
            let names: Vec<String> = names.iter().map(|name| name.trim_end_matches(' ').to_owned()).collect();
            let mut writer = csv::WriterBuilder::new()
                .delimiter(delimiter)
                .terminator(if crlf { csv::Terminator::CRLF } else { csv::Terminator::Any(b'\n') })
                .quote_style(if quote_all { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary })
                .from_writer(Vec::new());
            writer.write_record(HEADER).unwrap();
            rows(&names).iter().for_each(|row| writer.write_record(row).unwrap());
            prop_assert_eq!(read(&writer.into_inner().unwrap()).unwrap(), rows(&names));
        }

        #[test]
        fn unescaped_quotes_come_back(names in prop::collection::vec("(a\"b|\"c|d,|, |=|\n){0,6}(e\")?", 1..5)) {
            match read(as_rocprofv3(&names).as_bytes()) {
                Ok(read) => prop_assert_eq!(read, rows(&names)),
                // The last line of a name can look like a row of its own.
                Err(_) => prop_assert!(names.iter().any(|name| name.split_once('\n').is_some_and(|(_, rest)| rest.contains(',')))),
            }
        }

        #[test]
        fn a_cut_file_never_gives_a_wrong_name(names in prop::collection::vec("(a\"b|c,|d){1,4}", 1..4), cut in 0..90_usize) {
            let text = as_rocprofv3(&names);
            if let Ok(read) = read(&text.as_bytes()[..cut.min(text.len())]) {
                prop_assert!(read.iter().zip(&names).all(|(row, name)| &row[1] == name));
            }
        }

        #[test]
        fn formulas_are_disarmed_and_restored(text in "('|=|-|@|a){0,4}") {
            let written = if needs_apostrophe(&text) { format!("'{text}") } else { text.clone() };
            prop_assert!(!written.starts_with(FORMULA_STARTS));
            prop_assert_eq!(without_apostrophe(&written), text);
        }
    }
}
