//! `optrace attach`.

use std::path::PathBuf;
use std::time::Duration;

use super::values::{seconds, size};
use crate::protocol::settings::Detail;
use crate::record::attach::{self, Settings};

#[derive(clap::Args)]
pub struct Arguments {
    /// The job's first process. In standby, any process of the job, or its `optrace profile`
    pid: u32,
    /// For how long to record; Ctrl-C stops sooner
    #[arg(long, value_name = "SECONDS", value_parser = seconds, default_value = "10")]
    duration: Duration,
    /// Where the databases go. A job in standby has its own folder [default: optrace-out]
    #[arg(short, long, value_name = "DIR")]
    output: Option<PathBuf>,
    /// Stop recording once the files reach this size, such as 500MB or 2GiB [default: half of the free space]
    #[arg(long, value_name = "SIZE", value_parser = size, allow_hyphen_values = true)]
    max_size: Option<u64>,
    /// Also record the shapes and dtypes of operators' inputs
    #[arg(long)]
    shapes: bool,
    /// Also record the user's file and line for each operator that Python called
    #[arg(long)]
    lines: bool,
    /// Also record each allocation and free of a tensor's memory
    #[arg(long)]
    memory: bool,
    /// `optrace.profile` has started this command, and decides when to record
    #[arg(long, hide = true)]
    block: bool,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        let details = [
            (self.shapes, Detail::Shapes),
            (self.lines, Detail::Lines),
            (self.memory, Detail::Memory),
        ];
        let settings = Settings {
            pid: self.pid,
            duration: self.duration,
            output: self.output,
            max_size: self.max_size,
            details: (details.into_iter())
                .filter_map(|(chosen, detail)| chosen.then_some(detail))
                .collect(),
        };
        match self.block {
            true => attach::serve_block(&settings),
            false => attach::attach(&settings),
        }
    }
}
