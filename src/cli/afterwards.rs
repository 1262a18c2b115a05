//! What `optrace profile` writes and shows once its command has ended.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;

use super::load::load;
use super::{analyze, export, summary};
use crate::analyze::views::Layout;
use crate::analyze::{Analysis, Filter, html};
use crate::formats::export::{Export, Format, write_text};
use crate::protocol::settings;
use crate::record::collector::{Store, contain};
use crate::record::launcher::Recorded;
use crate::record::signals;
use crate::support::files::size_below;
use crate::support::terminal::{say, warn};
use crate::trace::Trace;

/// Larger databases would keep the user waiting for a screen that they did not ask for.
const MOST_SHOWN_BYTES: u64 = 2_000_000_000;
/// About as many ranges.
const MOST_SHOWN_PARQUET_BYTES: u64 = 30_000_000;

#[derive(clap::Args)]
#[command(next_help_heading = "After the run")]
pub struct Flags {
    /// Also write the trace in these formats, into a folder beside the databases
    #[arg(short = 'f', long, value_enum, value_name = "FORMAT", value_delimiter = ',', num_args = 1..)]
    output_format: Vec<Output>,
    /// Write the summary tables into that folder, as trace_NAME.txt [default: stderr]
    #[arg(long, value_name = "NAME", value_parser = export::name)]
    summary_output_file: Option<String>,
    /// On a terminal, do not end with the first screen of `optrace analyze`
    #[arg(long)]
    no_analysis: bool,
    #[command(flatten)]
    tables: summary::Flags,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Output {
    /// The format of --store is written anyway
    Rocpd,
    Parquet,
    Csv,
    Json,
    AnalysisDb,
    #[value(alias = "pftrace")]
    Perfetto,
    Otf2,
    Folded,
    /// The page of `optrace analyze`
    Html,
}

impl Flags {
    /// Returns whether all that was asked for is written. A failure harms neither the rest nor the databases.
    pub fn run(mut self, recorded: &Recorded, store: Store) -> bool {
        let databases = &recorded.databases;
        let Some(first) = databases.first() else {
            return true;
        };
        let stem = first.file_name().unwrap_or_default().to_string_lossy();
        let stem = stem.trim_end_matches(".db").trim_end_matches("_results");
        let folder = recorded.folder.join(format!("{stem}_exports"));
        let (stored, most_shown) = match store {
            Store::Rocpd => (Output::Rocpd, MOST_SHOWN_BYTES),
            Store::Parquet => (Output::Parquet, MOST_SHOWN_PARQUET_BYTES),
        };
        let (mut tables, file) = (self.tables.settings(None), self.summary_output_file);
        tables.total |= file.is_some() && !tables.asks_for_tables();
        // Each rank that has its own optrace would show a screen.
        let is_watched = io::stderr().is_terminal() && settings::rank().is_none();
        let is_shown = is_watched && !self.no_analysis && size(databases) <= most_shown;
        self.output_format.retain(|&it| it != stored);
        self.output_format.sort();
        self.output_format.dedup();
        let is_asked = tables.asks_for_tables() || !self.output_format.is_empty();
        if !is_asked && !is_shown {
            return true;
        }
        signals::end_at_the_next();
        let unshown = |error| warn(&format!("cannot show the analysis: {error:#}"));
        let mut trace = match contain(|| load(databases)) {
            Ok(trace) => trace,
            Err(error) if is_asked => return is_done(Err(error)),
            Err(error) => {
                unshown(error);
                return true;
            }
        };
        let mut is_written = true;
        for output in self.output_format {
            is_written &= is_done(contain(|| {
                output.write(&mut trace, &folder, tables.kernel_rename)
            }));
        }
        if tables.asks_for_tables() {
            let file = match file.as_deref().unwrap_or("stderr") {
                stream @ ("stdout" | "stderr") => stream.into(),
                name => folder.join(format!("trace_{name}.txt")),
            };
            is_written &= is_done(contain(|| summary::write(&trace, &tables, &file, false)));
        }
        if is_shown {
            let (filter, layout) = (Filter::default(), Layout::default());
            match contain(|| analyze::first_screen(&trace, &filter, &layout)) {
                Ok((_, screen)) => say(&format!("\n{}", screen.trim_end())),
                Err(error) => unshown(error),
            }
        }
        is_written
    }
}

/// Tells the user of a failure.
fn is_done(result: Result<()>) -> bool {
    let tell = |error: &_| say(&format!("optrace: error: {error:#}"));
    result.inspect_err(tell).is_ok()
}

impl Output {
    fn write(self, trace: &mut Trace, folder: &Path, kernel_rename: bool) -> Result<()> {
        let (format, out) = match self {
            Self::Rocpd => (Format::Rocpd, ""),
            Self::Parquet => (Format::Parquet, "parquet"),
            Self::Csv => (Format::Csv, "csv"),
            Self::Json => (Format::Json, ""),
            Self::AnalysisDb => (Format::AnalysisDb, ""),
            Self::Perfetto => (Format::Perfetto, ""),
            Self::Otf2 => (Format::Otf2, ""),
            Self::Folded => (Format::Folded, ""),
            Self::Html => return page(trace, folder),
        };
        let settings = crate::analyze::summary::Settings {
            kernel_rename,
            ..Default::default()
        };
        let export = Export::new(format, &folder.join(out), &trace.files)?;
        let written = export.write(trace, &settings)?;
        say(&format!("optrace: wrote {}", written.display()));
        Ok(())
    }
}

fn page(trace: &Trace, folder: &Path) -> Result<()> {
    let filter = Filter::default();
    let title = folder.parent().unwrap_or(folder).to_string_lossy();
    let page = html::render(trace, &filter, &Analysis::of(trace, &filter), &title)?;
    let file = folder.join("analysis.html");
    write_text(&file, "analysis.html", &page, &trace.files)?;
    say(&format!("optrace: wrote {}", file.display()));
    Ok(())
}

fn size(files: &[PathBuf]) -> u64 {
    files.iter().map(|file| size_below(file)).sum()
}
