//! Writes a trace in another format.

mod destination;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::identity::identify;
use super::{analysis_db, csv, folded, otf2, parquet, perfetto, rocpd, rocprofv3_json};
use crate::analyze::summary::{Settings, Summary};
use crate::analyze::{Filter, cut_to_steps};
use crate::trace::Trace;
use destination::{Destination, cannot_write};

const OTF2_NAME: &str = "trace_results.otf2";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
    Rocpd,
    Parquet,
    AnalysisDb,
    Perfetto,
    Otf2,
    Folded,
    MarkerCsv,
}

/// Where an export will go. That is settled before the input is read, which takes long.
pub struct Export {
    format: Format,
    destination: Destination,
    /// For [`Format::Csv`]: rocprof-compute's pair has flat markers, and is gzipped.
    pub is_flat: bool,
    /// Only the steps that it selects are written.
    pub filter: Filter,
}

impl Export {
    pub fn new(format: Format, out: &Path, inputs: &[PathBuf]) -> Result<Self> {
        let file = |usual_name| Destination::file(out, usual_name, inputs);
        let destination = match format {
            Format::Csv | Format::Parquet => Destination::folder(out),
            Format::Json => file("trace_results.json"),
            Format::Rocpd => file("trace_results.db"),
            Format::AnalysisDb => file("trace_analysis.db"),
            Format::Perfetto => file("trace_results.pftrace"),
            Format::Otf2 if out.extension() == Some("otf2".as_ref()) => file(OTF2_NAME),
            Format::Otf2 => Destination::file(&out.join(OTF2_NAME), OTF2_NAME, inputs),
            Format::Folded => file("trace.folded"),
            Format::MarkerCsv => file("marker_api_trace.csv"),
        };
        Ok(Self {
            format,
            destination: destination.with_context(|| cannot_write(out))?,
            is_flat: false,
            filter: Filter::default(),
        })
    }

    /// For [`Format::MarkerCsv`], which needs no trace. Gives the path that was written.
    pub fn copy_markers(self, input: &Path) -> Result<PathBuf> {
        csv::write::backend::copy(input, &self.destination.draft())?;
        self.destination.commit()
    }

    /// Gives the path that was written. Summary tables go beside it, if `settings` names a file.
    pub fn write(self, trace: &mut Trace, settings: &Settings) -> Result<PathBuf> {
        let (path, rename) = (&self.destination.draft(), settings.kernel_rename);
        self.destination.spare(&trace.files)?;
        identify(trace, |trace| cut_to_steps(trace, &self.filter))?;
        let trace = &*trace;
        let written = match self.format {
            Format::Csv => csv::write::write(trace, rename, self.is_flat, path),
            Format::Json => create(path, |out| {
                rocprofv3_json::write::write(trace, settings, out)
            }),
            Format::Rocpd => rocpd::export::write(trace, rename, path),
            Format::Parquet => parquet::export::write(trace, rename, path),
            Format::AnalysisDb => analysis_db::write(trace, path),
            Format::Perfetto => create(path, |out| perfetto::write(trace, out)),
            Format::Otf2 => otf2::write(trace, rename, path),
            Format::Folded => create(path, |out| folded::write(trace, out)),
            Format::MarkerCsv => unreachable!("it goes through `copy_markers`"),
        };
        let tables = || {
            if !settings.asks_for_tables() {
                return Ok(());
            }
            let text = Summary::of(&trace.processes, &trace.tables, rename).render(settings)?;
            match settings.file.as_deref() {
                None | Some("stderr") => crate::support::terminal::say(&text),
                Some("stdout") => crate::support::terminal::print(&text)?,
                Some(name) => std::fs::write(summary_file(path, name), text)?,
            }
            Ok(())
        };
        written
            .and_then(|()| tables())
            .with_context(|| cannot_write(self.destination.target()))?;
        self.destination.commit()
    }
}

/// Writes a file as safely as an export of `trace`.
pub fn write_text(out: &Path, usual_name: &str, text: &str, inputs: &[PathBuf]) -> Result<()> {
    write_with(out, usual_name, inputs, |out| {
        out.write_all(text.as_bytes())
    })
}

/// The same, for a text that is too long to hold.
pub fn write_with(
    out: &Path,
    usual_name: &str,
    inputs: &[PathBuf],
    write: impl FnOnce(&mut dyn Write) -> std::io::Result<()>,
) -> Result<()> {
    let destination =
        Destination::file(out, usual_name, inputs).with_context(|| cannot_write(out))?;
    create(&destination.draft(), |out| Ok(write(out)?)).with_context(|| cannot_write(out))?;
    destination.commit().map(drop)
}

/// rocprofv3 puts `PREFIX_NAME.txt` beside `PREFIX_results.json`.
fn summary_file(export: &Path, name: &str) -> PathBuf {
    if export.is_dir() {
        return export.join(format!("trace_{name}.txt"));
    }
    let stem = export.file_stem().unwrap_or_default().to_string_lossy();
    export.with_file_name(format!(
        "{}_{name}.txt",
        stem.strip_suffix("_results").unwrap_or(&stem)
    ))
}

fn create(path: &Path, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, File::create(path)?);
    write(&mut out)?;
    Ok(out.flush()?)
}
