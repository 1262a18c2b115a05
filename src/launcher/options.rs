//! The flags that choose what `optrace profile` records, and when.

use std::time::Duration;

use clap::{Args, ValueEnum};

use crate::layout::settings::{Detail, Window};

#[derive(Args)]
#[command(next_help_heading = "More to record")]
pub struct DetailFlags {
    /// The shapes and dtypes of operators' inputs
    #[arg(long)]
    shapes: bool,
    /// The user's file and line for each operator that Python called
    #[arg(long)]
    lines: bool,
    /// Calls of the CUDA runtime
    #[arg(long)]
    api_calls: bool,
    /// The memory that the CUDA driver allocates and frees
    #[arg(long)]
    allocations: bool,
    /// Also open a live range for each scope, for another tool to record
    #[arg(long, value_name = "KIND")]
    emit: Option<Emit>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Emit {
    Roctx,
    Nvtx,
}

impl DetailFlags {
    pub fn chosen(&self) -> Vec<Detail> {
        [
            (self.shapes, Detail::Shapes),
            (self.lines, Detail::Lines),
            (self.api_calls, Detail::ApiCalls),
            (self.allocations, Detail::Allocations),
            (self.emit == Some(Emit::Roctx), Detail::Roctx),
            (self.emit == Some(Emit::Nvtx), Detail::Nvtx),
        ]
        .into_iter()
        .filter_map(|(chosen, detail)| chosen.then_some(detail))
        .collect()
    }
}

#[derive(Args)]
#[command(next_help_heading = "When to record")]
pub struct WindowFlags {
    /// Start after this many optimizer steps
    #[arg(long, value_name = "N", conflicts_with_all = ["delay", "duration", "standby"])]
    skip_steps: Option<u64>,
    /// Stop after recording this many optimizer steps
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), conflicts_with_all = ["delay", "duration", "standby"])]
    steps: Option<u64>,
    /// Start this long after the command
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "standby")]
    delay: Option<Duration>,
    /// Stop after recording for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "standby")]
    duration: Option<Duration>,
    /// Record only while `optrace attach` asks for it
    #[arg(long)]
    standby: bool,
}

impl WindowFlags {
    /// For a command that starts at `now`.
    pub fn window(&self, now: u64) -> Option<Window> {
        let after =
            |start: u64, length: Option<u64>| start.saturating_add(length.unwrap_or(u64::MAX));
        let nanoseconds = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        if self.skip_steps.or(self.steps).is_some() {
            let from = self.skip_steps.unwrap_or(0);
            Some(Window::Steps {
                from,
                to: after(from, self.steps),
            })
        } else if self.delay.or(self.duration).is_some() {
            let from = now.saturating_add(self.delay.map_or(0, nanoseconds));
            Some(Window::Time {
                from,
                to: after(from, self.duration.map(nanoseconds)),
            })
        } else {
            self.standby.then_some(Window::Standby)
        }
    }
}

pub fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
