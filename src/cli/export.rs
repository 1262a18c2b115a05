//! `optrace export`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};

use super::analyze::StepFlags;
use super::load::{Inputs, load, warn_of_gaps};
use super::summary::Flags;
use super::values::name_variants;
use crate::analyze::Filter;
use crate::formats::export::{Export, Format};
use crate::support::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    #[arg(long, value_enum)]
    format: Format,
    /// The file to write, a folder to write into, or - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
    /// For csv: write rocprof-compute's pair with flat markers and gzipped, as its newest version reads it
    #[arg(long)]
    flat: bool,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    steps: StepFlags,
    /// Write the summary tables beside the export, as PREFIX_NAME.txt [default: stderr]
    #[arg(long, value_name = "NAME", value_parser = name)]
    summary_output_file: Option<String>,
}

name_variants! { Format:
    Csv "csv" "A folder: rocprofv3's files, and rocprof-compute's pair and consolidated.csv",
    Json "json" "rocprofv3's JSON",
    Rocpd "rocpd" "One database",
    Parquet "parquet" "A folder of compact tables, which DuckDB and Dask can query",
    AnalysisDb "analysis-db" "rocprof-compute's analysis database, with operators and layers added",
    Perfetto "perfetto" "For ui.perfetto.dev",
    Otf2 "otf2" "NAME.otf2, with NAME.def and NAME/ beside it",
    Folded "folded" "Stacks for flame graph tools",
    MarkerCsv "marker-csv" "A copy of one marker CSV, with each marker's backend moved to a column",
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let paths = &self.inputs.paths;
        ensure!(
            !self.flat || self.format == Format::Csv,
            "--flat goes only with --format csv"
        );
        let mut export = Export::new(self.format, &self.output, paths)?;
        export.is_flat = self.flat;
        let filter = Filter {
            steps: self.steps.build()?,
            ..Filter::default()
        };
        ensure!(
            filter.steps.selection.is_some() || !filter.steps.marker.is_set(),
            "--step only tells what --steps counts; give that too"
        );
        let written = match (self.format, &paths[..]) {
            (Format::MarkerCsv, _) if filter.steps.selection.is_some() => {
                bail!("--format marker-csv copies a whole file, so it takes no --steps")
            }
            (Format::MarkerCsv, [file]) if file.is_file() => export.copy_markers(file)?,
            (Format::MarkerCsv, _) => {
                bail!("--format marker-csv copies one CSV file; name just that")
            }
            _ => {
                let mut trace = load(paths)?;
                warn_of_gaps(&trace);
                let has_memory = trace.processes.iter().any(|it| !it.memory.is_empty());
                if has_memory && !matches!(self.format, Format::Rocpd | Format::Parquet) {
                    terminal::warn("only --format rocpd and parquet carry the records of --memory");
                }
                export.filter = filter;
                export.write(&mut trace, &self.flags.settings(self.summary_output_file))?
            }
        };
        if self.output.as_os_str() != "-" {
            terminal::say(&format!("optrace: wrote {}", written.display()));
        }
        Ok(())
    }
}

pub fn name(text: &str) -> Result<String> {
    ensure!(!text.contains('/'), "expected a name, not a path");
    Ok(text.to_owned())
}
