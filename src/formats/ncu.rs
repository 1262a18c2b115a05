//! Reads the log of NVIDIA's `ncu`, run with [`FLAGS`]: its messages, then a row for each kernel.
//!
//! The `csv` crate cannot do it, as ncu does not escape a quote in a range's text.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use super::input::MOST_FIELD_BYTES;
use crate::support::text;

/// Add `--log-file`, and `--metrics` with at least [`DURATION`].
pub const FLAGS: [&str; 12] = [
    "--csv",
    "--page",
    "raw",
    "--nvtx",
    "--print-units",
    "base",
    "--print-kernel-base",
    "mangled",
    "--target-processes",
    "all",
    // Without this, ncu changes the GPU's clocks.
    "--clock-control",
    "none",
];
pub const DURATION: &str = "gpu__time_duration.sum";

const PUSHED: &str = "thread Domain:Push/Pop_Range:";
const STARTED: &str = "Id:Domain:Start/Stop_Range:";
const BETWEEN_CELLS: &str = "\",\"";

#[derive(Debug, Default)]
pub struct Report {
    /// In the order of their launches.
    pub kernels: Vec<Kernel>,
    /// The counters that were asked for and that ncu knew, each with its unit.
    pub units: BTreeMap<String, String>,
    /// The `==ERROR==` lines, less the one that only gives the program's exit status.
    pub errors: Vec<String>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Kernel {
    pub pid: u64,
    /// ncu names it only beside a push/pop range.
    pub thread: Option<u32>,
    pub symbol: String,
    pub device: u32,
    pub device_name: String,
    pub stream: u64,
    /// In blocks.
    pub grid: [u64; 3],
    pub block: [u64; 3],
    pub registers: u64,
    pub shared_bytes: u64,
    /// `None` if ncu could not measure it.
    pub ns: Option<u64>,
    /// The push/pop ranges around its launch, outermost first.
    pub pushed: Vec<Range>,
    /// The start/stop ranges that were open.
    pub started: Vec<Range>,
    pub counters: Vec<(String, f64)>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Range {
    pub text: String,
    /// Only an unsigned 64-bit one is kept.
    pub payload: Option<u64>,
}

/// Whether asking for `wanted` brings the counter `name`: `dram__bytes` brings `dram__bytes.sum`.
pub fn brings(wanted: &str, name: &str) -> bool {
    const ROLLUPS: [&str; 7] = ["sum", "min", "max", "avg", "pct", "ratio", "max_rate"];
    wanted == name
        || !wanted.contains('.')
            && name
                .split_once('.')
                .is_some_and(|(base, rollup)| base == wanted && ROLLUPS.contains(&rollup))
}

/// Keeps only the `wanted` counters: ncu adds hundreds to each row.
pub fn read(path: &Path, wanted: &[String]) -> Result<Report> {
    let report = || parse(File::open(path)?, wanted);
    report().with_context(|| super::input::cannot_read(path))
}

pub fn parse(bytes: impl Read, wanted: &[String]) -> Result<Report> {
    let (mut report, mut header) = (Report::default(), None::<Header>);
    let (mut input, mut row, mut first_line) = (text::reader(bytes), String::new(), 0);
    for line in 1.. {
        if row.is_empty() {
            first_line = line;
        }
        if input.read_line(&mut row)? == 0 {
            break;
        }
        let text = row.trim_end();
        let at_line = || format!("line {first_line}");
        if let Some(error) = text.strip_prefix("==ERROR==").map(str::trim) {
            if !error.starts_with("The application returned an error code") {
                report.errors.push(error.to_owned());
            }
        } else if text.starts_with("\"ID\",") {
            header = Some(Header::new(text, wanted).with_context(at_line)?);
        } else if let Some(header) = header.as_ref().filter(|_| text.starts_with('"')) {
            let Some(cells) = header.split(text) else {
                // A range's text may hold line ends.
                ensure!(row.len() < MOST_FIELD_BYTES, "{} never ends", at_line());
                continue;
            };
            header.add(&cells, &mut report).with_context(at_line)?;
        }
        row.clear();
    }
    ensure!(
        row.is_empty(),
        "line {first_line} has too few cells: the file is cut short"
    );
    Ok(report)
}

struct Header {
    names: Vec<String>,
    places: foldhash::HashMap<String, usize>,
    /// The places of the wanted counters.
    counters: Vec<usize>,
}

impl Header {
    fn new(line: &str, wanted: &[String]) -> Result<Self> {
        let cells = line.trim_matches('"').split(BETWEEN_CELLS);
        let shorten = |name| {
            let mut known = [PUSHED, STARTED].into_iter();
            let start = known.find(|start| str::starts_with(name, start));
            start.unwrap_or(name).to_owned()
        };
        let names: Vec<String> = cells.map(shorten).collect();
        ensure!(
            !names.iter().any(|name| name == "Metric Name"),
            "it has a row for each counter; run ncu with `--page raw`"
        );
        let is_wanted = |&place: &usize| wanted.iter().any(|name| brings(name, &names[place]));
        Ok(Self {
            counters: (0..names.len()).filter(is_wanted).collect(),
            places: names.iter().cloned().zip(0..).collect(),
            names,
        })
    }

    /// `None` if the row goes on.
    fn split<'a>(&self, row: &'a str) -> Option<Vec<&'a str>> {
        let mut rest = row.strip_prefix('"')?.strip_suffix('"')?;
        let mut cells = Vec::with_capacity(self.names.len());
        for name in &self.names[..self.names.len() - 1] {
            let holds_ranges = name == PUSHED || name == STARTED;
            let ends_it = |&end: &usize| {
                let before = rest[..end].trim_end_matches(' ');
                !holds_ranges || before.is_empty() || before.ends_with("\"\"")
            };
            let mut ends = rest.match_indices(BETWEEN_CELLS).map(|(end, _)| end);
            let end = ends.find(ends_it)?;
            cells.push(&rest[..end]);
            rest = &rest[end + BETWEEN_CELLS.len()..];
        }
        cells.push(rest);
        Some(cells)
    }

    fn add(&self, cells: &[&str], report: &mut Report) -> Result<()> {
        ensure!(
            !cells[cells.len() - 1].contains(BETWEEN_CELLS),
            "it has more cells than the header"
        );
        let optional = |name: &str| self.places.get(name).map_or("", |&place| cells[place]);
        if optional("ID").is_empty() {
            let unit = optional(DURATION);
            ensure!(
                ["", "ns", "nsecond"].contains(&unit),
                "its times are in {unit}; run ncu with `--print-units base`"
            );
            let units = self.counters.iter();
            let units = units.map(|&place| (self.names[place].clone(), cells[place].to_owned()));
            report.units.extend(units);
            return Ok(());
        }
        // ncu groups digits as the user's locale does, and this number is 1024 on every GPU.
        let sample = optional("device__attribute_max_threads_per_block");
        let real = |text: &str| {
            let text = text.replace(|sign: char| sign.is_whitespace() || "'’".contains(sign), "");
            let plain = match sample {
                "1.024" => text.replace('.', "").replace(',', "."),
                "1,024" | "" => text.replace(',', ""),
                _ => text.replace(',', "."),
            };
            plain.parse().ok().filter(|value: &f64| value.is_finite())
        };
        let whole = |name: &str| real(optional(name)).map(|value| value.round() as u64);
        let not_valid = |name: &str| format!("its `{name}` is `{}`", optional(name));
        let required = |name: &str| whole(name).with_context(|| not_valid(name));
        let three = |name: &str| {
            let sides = optional(name).trim_matches(['(', ')']).split(',');
            let sides: Option<Vec<u64>> = sides.map(|side| side.trim().parse().ok()).collect();
            let sides = sides.and_then(|sides| sides.try_into().ok());
            sides.with_context(|| not_valid(name))
        };
        let (thread, pushed) = optional(PUSHED).split_once(' ').unwrap_or_default();
        let counter = |&place: &usize| Some((self.names[place].clone(), real(cells[place])?));
        report.kernels.push(Kernel {
            pid: required("Process ID")?,
            thread: thread.parse().ok(),
            symbol: optional("Kernel Name").to_owned(),
            device: whole("Device").unwrap_or(0) as u32,
            device_name: optional("device__attribute_display_name").to_owned(),
            stream: required("Stream")?,
            grid: three("Grid Size")?,
            block: three("Block Size")?,
            registers: whole("launch__registers_per_thread").unwrap_or(0),
            shared_bytes: ["static", "dynamic"]
                .iter()
                .filter_map(|kind| whole(&format!("launch__shared_mem_per_block_{kind}")))
                .sum(),
            ns: whole(DURATION),
            pushed: ranges(pushed, 1)?,
            started: ranges(optional(STARTED), 2)?,
            counters: self.counters.iter().filter_map(counter).collect(),
        });
        Ok(())
    }
}

/// `""RANGE""  ""RANGE""`. Each has `skipped` fields before its text.
fn ranges(cell: &str, skipped: usize) -> Result<Vec<Range>> {
    let Some((_, inner)) = cell.split_once("\"\"") else {
        return Ok(Vec::new());
    };
    let inner = inner.trim_end_matches(' ');
    let all = inner.strip_suffix("\"\"").unwrap_or(inner);
    all.split("\"\"  \"\"")
        .map(|entry| range(entry.splitn(skipped + 1, ':').last().unwrap_or_default()))
        .collect()
}

/// `TEXT:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg`, where `Msg` is `none` or the text again.
fn range(entry: &str) -> Result<Range> {
    let mut colons = entry.rmatch_indices(':').map(|(place, _)| place);
    let last = colons.clone().next();
    let is_before_a_repeat = |&place: &usize| {
        let (head, message) = (&entry[..place], &entry[place + 1..]);
        let fields = head.strip_prefix(message);
        fields.is_some_and(|fields| fields.starts_with(':') && fields.matches(':').count() == 5)
    };
    let end = colons.find(is_before_a_repeat).or(last).unwrap_or(0);
    let [_, _, _, payload, kind, text] = entry[..end].rsplitn(6, ':').collect::<Vec<_>>()[..]
    else {
        bail!("`{entry}` is no NVTX range");
    };
    Ok(Range {
        text: text.to_owned(),
        payload: payload.parse().ok().filter(|_| kind == "Uint64"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = r#"==PROF== Connected to process 9 (/a)
==ERROR== The application returned an error code (3).
"ID","Process ID","thread Domain:Push/Pop_Range:PL_Type","Id:Domain:Start/Stop_Range:PL_Type","Kernel Name","Stream","Block Size","Grid Size","device__attribute_max_threads_per_block","a__b.sum","a__b.sum.per_second","gpu__time_duration.sum"
"","","","","","","","","","byte","byte/s","ns"
"#;

    fn report(pushed: &str, started: &str, numbers: [&str; 3]) -> Result<Report> {
        let [sample, value, ns] = numbers;
        let row = format!(
            r#""0","9","{pushed}","{started}","_Z1k","7","(3, 1, 1)","(2, 3, 4)","{sample}","{value}","1","{ns}""#
        );
        parse(format!("{HEAD}{row}\n").as_bytes(), &["a__b".to_owned()])
    }

    #[test]
    fn a_range_keeps_any_text_and_its_payload() {
        for text in ["a::b: c:#1@x:3|torch", "odd \"q\",\"x\nline 😀", "none", ""] {
            let pushed = format!(
                r#"12  ""<default domain>:{text}:Uint64:123456789012345679:none:none:ASCII:{text}""  ""d:{text}:none:none:none:none:none:none"" "#
            );
            let started = r#" ""5:<default domain>:case: 1:none:none:none:none:none:none"" "#;
            let report = report(&pushed, started, ["1,024", "1", "1"]).unwrap();
            let range = |text: &str, payload| Range {
                text: text.to_owned(),
                payload,
            };
            let kernel = &report.kernels[0];
            assert_eq!(
                kernel.pushed,
                [range(text, Some(123456789012345679)), range(text, None)]
            );
            assert_eq!(kernel.started, [range("case: 1", None)]);
            assert_eq!((kernel.thread, kernel.grid), (Some(12), [2, 3, 4]));
            assert!(report.errors.is_empty());
        }
    }

    #[test]
    fn numbers_are_read_in_the_users_locale() {
        for numbers in [
            ["1,024", "1,234.50", "2,144"],
            ["1.024", "1.234,50", "2.144"],
            ["1\u{202f}024", "1\u{202f}234,50", "2\u{202f}144"],
            ["1024", "1234.50", "2144"],
        ] {
            let report = report("", "", numbers).unwrap();
            assert_eq!(report.kernels[0].ns, Some(2144));
            assert_eq!(report.kernels[0].counters, [("a__b.sum".into(), 1234.5)]);
            assert_eq!(report.units["a__b.sum"], "byte");
        }
        let unmeasured = report("", "", ["1,024", "n/a", "nan"]).unwrap();
        let kernel = &unmeasured.kernels[0];
        assert_eq!((kernel.ns, kernel.counters.len()), (None, 0));
    }

    #[test]
    fn a_cut_row_is_an_error() {
        let error = parse(format!("{HEAD}\"0\",\"9\"").as_bytes(), &[]).unwrap_err();
        assert!(error.to_string().contains("line 5 has too few cells"));
    }
}
