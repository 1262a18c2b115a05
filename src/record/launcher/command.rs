//! The subcommands that record.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::Subcommand;

use super::options::{DetailFlags, GpuFlags, WindowFlags, seconds, size};
use crate::record::cpp_tier;

#[derive(Subcommand)]
pub enum Command {
    /// Run a command, and write one rocpd database per process that used PyTorch or a GPU
    Profile {
        /// Where the databases go; it is created if need be
        #[arg(short, long, value_name = "DIR", default_value = "optrace-out")]
        output: PathBuf,
        /// Stop recording once the run's files reach this size, such as 500MB or 2GiB [default: half of the free space]
        #[arg(long, value_name = "SIZE", value_parser = size, allow_hyphen_values = true)]
        max_size: Option<u64>,
        /// The command and its arguments. optrace exits with its status
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
        #[command(flatten)]
        details: DetailFlags,
        #[command(flatten)]
        window: WindowFlags,
        #[command(flatten)]
        gpu: GpuFlags,
    },
    /// Record, for a while, a job that was started with `optrace profile --standby`
    Attach {
        /// Any process of the job, or its `optrace profile`
        pid: u32,
        /// For how long to record; Ctrl-C stops sooner
        #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "10")]
        duration: Duration,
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

impl Command {
    /// Returns the exit status.
    pub fn run(self) -> Result<u8> {
        match self {
            Self::Profile {
                output,
                max_size,
                command,
                details,
                window,
                gpu,
            } => {
                super::passes::profile(&output, max_size, &command, details.chosen(), &window, &gpu)
            }
            Self::Attach { pid, duration } => super::attach::attach(pid, duration),
            Self::BuildShim {
                torch_folder,
                torch_version,
                cxx11_abi,
            } => {
                let torch = cpp_tier::Torch {
                    folder: torch_folder,
                    version: torch_version,
                    cxx11_abi,
                };
                io::stdout().write_all(cpp_tier::build(&torch)?.as_os_str().as_bytes())?;
                Ok(0)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Cli {
        #[command(subcommand)]
        command: Command,
    }

    #[test]
    fn everything_after_the_programs_name_is_the_programs() {
        for line in [
            "optrace profile -o out -- python -o x -- --help",
            "optrace profile -o out python -o x -- --help",
        ] {
            let Command::Profile {
                output, command, ..
            } = Cli::parse_from(line.split(' ')).command
            else {
                panic!("not parsed as `profile`");
            };
            assert_eq!(output, PathBuf::from("out"));
            assert_eq!(command, ["python", "-o", "x", "--", "--help"]);
        }
    }
}
