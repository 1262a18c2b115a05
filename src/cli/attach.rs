//! `optrace attach`.

use std::time::Duration;

#[derive(clap::Args)]
pub struct Arguments {
    /// Any process of the job, or its `optrace profile`
    pid: u32,
    /// For how long to record; Ctrl-C stops sooner
    #[arg(long, value_name = "SECONDS", value_parser = super::values::seconds, default_value = "10")]
    duration: Duration,
}

impl Arguments {
    pub fn run(self) -> anyhow::Result<()> {
        crate::record::attach::attach(self.pid, self.duration)
    }
}
