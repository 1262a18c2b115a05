//! `optrace summary`, and the flags of rocprofv3 that it shares with `optrace export`.

use std::path::Path;

use anyhow::Result;

use super::load::{Inputs, load, warn_of_gaps};
use super::values::name_variants;
use crate::analyze::summary::{Settings, Summary, Unit, whole_name};
use crate::formats::export;
use crate::support::terminal;
use crate::trace::Trace;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    /// Write the tables to this file; `stdout` and `stderr` are the streams
    #[arg(short = 'o', long, value_name = "FILE", default_value = "stdout")]
    summary_output_file: String,
    /// Print whole kernel names and whole markers, as a file has them
    #[arg(long)]
    full_names: bool,
    #[command(flatten)]
    flags: Flags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "As in rocprofv3")]
#[group(id = "tables")]
pub struct Flags {
    /// One table of everything
    #[arg(short = 'S', long)]
    summary: bool,
    /// One table for each domain
    #[arg(short = 'D', long)]
    summary_per_domain: bool,
    /// For each expression, one table of the domains whose whole name it matches
    #[arg(long, value_name = "REGEX", num_args = 1.., value_parser = group)]
    summary_groups: Vec<String>,
    #[arg(short = 'u', long, value_enum, value_name = "UNIT", default_value_t)]
    summary_units: Unit,
    /// Name each kernel after the latest marker on its thread
    #[arg(long)]
    kernel_rename: bool,
}

name_variants! { Unit: Sec "sec", Msec "msec", Usec "usec", Nsec "nsec", }

impl Flags {
    pub fn settings(self, file: Option<String>) -> Settings {
        Settings {
            total: self.summary,
            per_domain: self.summary_per_domain,
            groups: self.summary_groups,
            unit: self.summary_units,
            file,
            kernel_rename: self.kernel_rename,
        }
    }
}

impl Arguments {
    pub fn run(self) -> Result<()> {
        let (settings, trace) = (self.flags.settings(None), load(&self.inputs.paths)?);
        warn_of_gaps(&trace);
        write(
            &trace,
            &settings,
            self.summary_output_file.as_ref(),
            self.full_names,
        )
    }
}

/// `file` may be `stdout` or `stderr`, where names are shortened unless `full_names` is set.
pub fn write(trace: &Trace, settings: &Settings, file: &Path, full_names: bool) -> Result<()> {
    let mut summary = Summary::of(&trace.processes, &trace.tables, settings.kernel_rename);
    if !full_names && matches!(file.to_str(), Some("stdout" | "stderr")) {
        summary = summary.shortened();
    }
    for pattern in &settings.groups {
        if summary.domains(pattern)?.is_empty() {
            terminal::warn(&format!(
                "`{pattern}` matches the whole name of no domain in the trace"
            ));
        }
    }
    let text = summary.render(settings)?;
    match file.to_str() {
        Some("stdout") => terminal::print(&text)?,
        Some("stderr") => terminal::say(&text),
        _ => export::write_text(file, "trace_summary.txt", &text, &trace.files)?,
    }
    Ok(())
}

fn group(text: &str) -> Result<String, String> {
    whole_name(text)
        .map(|_| text.to_owned())
        .map_err(|error| format!("{error:#}"))
}
