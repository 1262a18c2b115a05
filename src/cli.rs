//! The `optrace` command line.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};

use crate::{analyze, collector, launcher, output, rocpd, trace};

/// Tells which PyTorch operator launched each GPU kernel.
#[derive(Parser)]
#[command(name = "optrace", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Record(launcher::Command),
    /// Show where the kernels of a trace came from: the ledger and the call tree
    Analyze {
        /// A rocpd database, or a folder that holds some
        path: PathBuf,
        #[arg(long, value_enum, default_value_t = Format::Text)]
        format: Format,
        /// In text, also show the branches that are too small to show by default
        #[arg(long)]
        all: bool,
    },
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Json,
}

pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            output::say(&format!("optrace: error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<u8> {
    match command {
        Command::Record(command) => return command.run(),
        Command::Analyze { path, format, all } => {
            let analysis = analyze::Analysis::of(&read(&path)?);
            output::print(&match format {
                Format::Text => analyze::text::render(&analysis, all),
                Format::Json => analyze::json::render(&analysis),
            })?;
        }
    }
    Ok(0)
}

/// Reads the databases at `path`, and what a killed `optrace profile` left there.
fn read(path: &Path) -> Result<Vec<trace::Process>> {
    let scratch = tempfile::tempdir()?;
    let recovered = collector::recover(path, scratch.path())?;
    if recovered.is_empty() {
        return rocpd::read(path);
    }
    let mut files = rocpd::find(path)?;
    for each in recovered {
        files.retain(|file| Some(file) != each.superseded.as_ref());
        files.push(each.database);
    }
    let read: Result<Vec<_>> = files.iter().map(|file| rocpd::read(file)).collect();
    Ok(read?.concat())
}
