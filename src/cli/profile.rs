//! `optrace profile`.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use clap::{Args, ValueEnum};

use super::afterwards;
use super::values::{Gpu, name_variants, seconds, size};
use crate::protocol::settings::{Detail, Window};
use crate::record::collector::Store;
use crate::record::launcher::{self, Settings};
use crate::record::roofs::{self, Measuring};
use crate::record::tracers::Request;

#[derive(Args)]
pub struct Arguments {
    /// Where the databases go; it is created if need be. It may hold %rank%, %hostname% and %env{NAME}%
    #[arg(short, long, value_name = "DIR", default_value = "optrace-out")]
    output: PathBuf,
    /// Stop recording once the run's files reach this size, such as 500MB or 2GiB. With --every, drop old detail instead [default: half of the free space]
    #[arg(long, value_name = "SIZE", value_parser = size, allow_hyphen_values = true)]
    max_size: Option<u64>,
    /// The format in which the records are kept
    #[arg(long, value_enum, default_value = "rocpd")]
    store: Store,
    /// The command or the Python script, and its arguments. optrace exits with its status
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
    #[command(flatten)]
    details: DetailFlags,
    #[command(flatten)]
    window: WindowFlags,
    #[command(flatten)]
    gpu: GpuFlags,
    #[command(flatten)]
    afterwards: afterwards::Flags,
}

impl Arguments {
    pub fn run(mut self) -> Result<u8> {
        self.details.shapes |= self.gpu.iteration_multiplexing;
        let recorded = launcher::profile(Settings {
            output: self.output,
            max_size: self.max_size,
            command: self.command,
            vendor: self.gpu.gpu.vendor(),
            request: Request {
                details: (self.details.chosen().into_iter())
                    .chain(self.window.follows_graphs().then_some(Detail::Graphs))
                    .collect(),
                window: self.window.window(),
                groups: groups(self.gpu.counters),
                multiplexes: self.gpu.iteration_multiplexing,
                selection: self.gpu.counters_in,
                store: self.store,
            },
        })?;
        if self.details.shapes {
            roofs::provide(&recorded, self.details.measure_roofs);
        }
        let is_written = self.afterwards.run(&recorded, self.store);
        Ok(recorded.status.max((!is_written).into()))
    }
}

#[derive(Args)]
#[command(next_help_heading = "More to record")]
struct DetailFlags {
    /// The shapes and dtypes of operators' inputs
    #[arg(long)]
    shapes: bool,
    /// With --shapes, when to measure the device's roofs after the command, if the cache lacks them
    #[arg(
        long,
        value_enum,
        value_name = "WHEN",
        default_value = "auto",
        requires = "shapes"
    )]
    measure_roofs: Measuring,
    /// The user's file and line for each operator that Python called
    #[arg(long)]
    lines: bool,
    /// Each allocation and free of a tensor's memory, on the GPU and the CPU
    #[arg(long)]
    memory: bool,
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

name_variants! { Store:
    Rocpd "rocpd" "A database for each process, which AMD's tools read",
    Parquet "parquet" "A far smaller folder of tables for each process, which DuckDB and Dask can query",
}

name_variants! { Measuring:
    Auto "auto" "On a terminal, if the device is idle",
    Always "always",
    Never "never",
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Emit {
    Roctx,
    Nvtx,
}

impl DetailFlags {
    fn chosen(&self) -> Vec<Detail> {
        [
            (self.shapes, Detail::Shapes),
            (self.lines, Detail::Lines),
            (self.memory, Detail::Memory),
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
struct GpuFlags {
    /// Whose GPU the command uses
    #[arg(long, value_enum, default_value_t = Gpu::Auto)]
    gpu: Gpu,
    /// Hardware counters for each kernel, through rocprofv3 or ncu, or the sets roofline, memory and occupancy. On AMD, the command runs once for each such flag, and as often as the sets need
    #[arg(long, value_name = "A,B", value_parser = counters, conflicts_with = "emit")]
    counters: Vec<Counters>,
    /// Collect all counters in one run, from only some launches of each kind, and estimate the rest. It implies --shapes
    #[arg(long, requires = "counters")]
    iteration_multiplexing: bool,
    /// Record only the kernels inside ranges whose name matches, such as aten::mm or 'nn.Module.Linear.*'
    #[arg(long, value_name = "GLOB", value_delimiter = ',', requires = "counters", value_parser = NonEmptyStringValueParser::new())]
    counters_in: Vec<String>,
}

#[derive(Clone)]
struct Counters(Vec<String>);

fn counters(text: &str) -> Result<Counters> {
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

/// The counters of each `--counters`, less those named before.
fn groups(flags: Vec<Counters>) -> Vec<Vec<String>> {
    let mut seen = BTreeSet::new();
    let new = |Counters(mut names)| {
        names.retain(|name| seen.insert(name.clone()));
        (!names.is_empty()).then_some(names)
    };
    flags.into_iter().filter_map(new).collect()
}

#[derive(Args)]
#[command(next_help_heading = "When to record")]
struct WindowFlags {
    /// Start after this many steps: an optimizer's, or calls of optrace.step()
    #[arg(long, value_name = "N", conflicts_with_all = ["delay", "duration", "standby"])]
    skip_steps: Option<u64>,
    /// Stop after recording this many steps
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), conflicts_with_all = ["delay", "duration", "standby"])]
    steps: Option<u64>,
    /// Start this long after the command
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "standby")]
    delay: Option<Duration>,
    /// Stop after recording for this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds, conflicts_with = "standby")]
    duration: Option<Duration>,
    /// Record only while `optrace attach` or `with optrace.profile()` asks for it
    #[arg(long)]
    standby: bool,
    /// In standby, record the capture of each CUDA graph, so that its replays have operators and layers
    #[arg(long, requires = "standby")]
    graphs: bool,
    /// Record one step in N, those after a slow one, and the wall time of all
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), conflicts_with_all = ["skip_steps", "steps", "delay", "duration", "standby", "memory"])]
    every: Option<u64>,
}

impl WindowFlags {
    fn follows_graphs(&self) -> bool {
        self.graphs || self.window().is_some_and(|it| it != Window::Standby)
    }

    fn window(&self) -> Option<Window> {
        let span = |start: Option<u64>, length: Option<u64>| {
            let from = start.or(length.and(Some(0)))?;
            Some((from, from.saturating_add(length.unwrap_or(u64::MAX))))
        };
        let ns = |time: Duration| time.as_nanos().try_into().unwrap_or(u64::MAX);
        let steps = span(self.skip_steps, self.steps).map(|(from, to)| Window::Steps { from, to });
        let time = span(self.delay.map(ns), self.duration.map(ns));
        let time = time.map(|(from, to)| Window::Time { from, to });
        let recurring = (self.every.map(Window::Every)).or(self.standby.then_some(Window::Standby));
        steps.or(time).or(recurring)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use crate::cli::Command;

    #[test]
    fn everything_after_the_programs_name_is_the_programs() {
        for line in [
            "optrace profile -o out -- python -o x -- --help",
            "optrace profile -o out python -o x -- --help",
        ] {
            let Command::Profile(parsed) = Command::parse_from(line.split(' ')) else {
                panic!("not parsed as `profile`");
            };
            assert_eq!(parsed.output.as_os_str(), "out");
            assert_eq!(parsed.command, ["python", "-o", "x", "--", "--help"]);
        }
    }
}
