//! The flags that choose what `optrace profile` records, and when.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};

use crate::protocol::settings::{Detail, Window};
use crate::record::tracers::{Gpu, Request};

#[derive(Args)]
#[command(next_help_heading = "More to record")]
pub struct DetailFlags {
    /// The shapes and dtypes of operators' inputs
    #[arg(long)]
    shapes: bool,
    /// The user's file and line for each operator that Python called
    #[arg(long)]
    lines: bool,
    /// Calls of the CUDA or HIP runtime
    #[arg(long)]
    api_calls: bool,
    /// The memory that the GPU's driver allocates and frees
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
#[command(next_help_heading = "The GPU")]
pub struct GpuFlags {
    /// Whose GPU the command uses
    #[arg(long, value_enum, default_value_t = Gpu::Auto)]
    pub gpu: Gpu,
    /// Hardware counters for each kernel, through rocprofv3 or ncu. On AMD, the command runs once for each such flag
    #[arg(long, value_name = "A,B", value_parser = counters, conflicts_with = "emit")]
    counters: Vec<Counters>,
    /// Record only the kernels inside ranges whose name matches, such as aten::mm or 'nn.Module.Linear.*'
    #[arg(long, value_name = "GLOB", value_delimiter = ',', requires = "counters", value_parser = NonEmptyStringValueParser::new())]
    counters_in: Vec<String>,
}

#[derive(Clone)]
struct Counters(Vec<String>);

fn counters(text: &str) -> anyhow::Result<Counters> {
    let mut names = Vec::new();
    for name in text.split([',', ' ']).filter(|name| !name.is_empty()) {
        let is_allowed = |sign: char| sign.is_ascii_alphanumeric() || "_.".contains(sign);
        ensure!(
            name.chars().all(is_allowed),
            "`{name}` is no counter's name"
        );
        names.push(name.to_owned());
    }
    ensure!(!names.is_empty(), "it names no counter");
    Ok(Counters(names))
}

impl GpuFlags {
    /// The counters of each `--counters`, less those named before.
    pub fn passes(&self) -> Vec<Vec<String>> {
        let mut seen = BTreeSet::new();
        let new = |Counters(names): &Counters| -> Vec<_> {
            let names = names.iter().filter(|&name| seen.insert(name.clone()));
            names.cloned().collect()
        };
        self.counters
            .iter()
            .map(new)
            .filter(|names| !names.is_empty())
            .collect()
    }

    /// With the counters of all passes.
    pub fn request(&self, details: &[Detail], is_windowed: bool) -> Request {
        Request {
            counters: self.passes().concat(),
            selection: self.counters_in.clone(),
            api_calls: details.contains(&Detail::ApiCalls),
            allocations: details.contains(&Detail::Allocations),
            is_windowed,
        }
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

pub fn size(text: &str) -> anyhow::Result<u64> {
    let size: ByteSize = (text.parse())
        .map_err(|_| anyhow!("expected a number and a unit, such as 500MB or 2GiB"))?;
    ensure!(
        size >= ByteSize::mb(1),
        "the least is 1MB, as an empty database takes half of that"
    );
    Ok(size.as_u64())
}

pub fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}
