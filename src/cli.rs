//! The `optrace` command line.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueEnum};

use crate::{analyze, launcher, output, rocpd, shim};

/// Tells which PyTorch operator launched each GPU kernel.
#[derive(Parser)]
#[command(name = "optrace", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a command, and write one rocpd database per process that used PyTorch or a GPU
    Profile {
        /// Where the databases go; it is created if need be
        #[arg(short, long, value_name = "DIR", default_value = "optrace-out")]
        output: PathBuf,
        /// The command and its arguments. optrace exits with its status
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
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
    /// Build the C++ tier for one torch, and print its path. The Python tier calls this
    #[command(hide = true)]
    BuildShim {
        #[arg(long)]
        torch_folder: PathBuf,
        #[arg(long)]
        torch_version: String,
        #[arg(long)]
        cxx11_abi: u8,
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
        Command::Profile { output, command } => return launcher::profile(&output, &command),
        Command::Analyze { path, format, all } => {
            let analysis = analyze::Analysis::of(&rocpd::read(&path)?);
            output::print(&match format {
                Format::Text => analyze::text::render(&analysis, all),
                Format::Json => analyze::json::render(&analysis),
            })?;
        }
        Command::BuildShim {
            torch_folder,
            torch_version,
            cxx11_abi,
        } => {
            let torch = shim::Torch {
                folder: torch_folder,
                version: torch_version,
                cxx11_abi,
            };
            io::stdout().write_all(shim::build(&torch)?.as_os_str().as_bytes())?;
        }
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_after_the_programs_name_is_the_programs() {
        for line in [
            "optrace profile -o out -- python -o x -- --help",
            "optrace profile -o out python -o x -- --help",
        ] {
            let Command::Profile { output, command } = Cli::parse_from(line.split(' ')).command
            else {
                panic!("not parsed as `profile`");
            };
            assert_eq!(output, PathBuf::from("out"));
            assert_eq!(command, ["python", "-o", "x", "--", "--help"]);
        }
    }
}
