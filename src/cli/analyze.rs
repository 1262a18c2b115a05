//! `optrace analyze`, and the filters that it shares with `optrace diff`.

use std::time::Duration;

use anyhow::{Result, ensure};

use super::CHECK_FAILED;
use super::load::{Inputs, load};
use super::values::{name_variants, percent};
use crate::analyze::steps::{Choice, Selection};
use crate::analyze::text::{View, overview};
use crate::analyze::{self, Analysis, Filter};
use crate::support::glob::Patterns;
use crate::support::terminal;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,
    /// In text, the views to show in place of the overview
    #[arg(long, value_enum, value_delimiter = ',', value_name = "VIEW")]
    by: Vec<View>,
    /// In text, show every line, and names in full
    #[arg(long)]
    all: bool,
    /// Exit with status 3 unless the trace is whole, and this share of the kernels' time is attributed
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    min_attributed: Option<f64>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    Html,
}

name_variants! { View:
    Step "step" "Each step, with the split of its time",
    Source "source" "Call trees, by the source line of their outermost frame",
    Operator "operator" "The operator table: one row for each source line and path",
    Layer "layer" "By layer path, with backward beside forward",
    Shape "shape" "By operator and input shapes",
    Kernel "kernel",
    Rank "rank",
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only ranges whose name or whole path matches, and all below them. Commas separate patterns
    #[arg(long, value_name = "GLOB", value_parser = operator_glob)]
    operator: Vec<String>,
    /// Only kernels whose short or whole name matches
    #[arg(long, value_name = "GLOB", value_parser = kernel_glob)]
    kernel: Vec<String>,
    /// Only ranges from these backends
    #[arg(long, value_delimiter = ',', value_parser = ["torch", "triton", "jax", "user", "unknown"])]
    backend: Vec<String>,
    /// Only the processes of these ranks
    #[arg(long, value_delimiter = ',', value_name = "N")]
    rank: Vec<u64>,
    /// Only what starts this long after the first record or later, such as 1.5s or 200ms
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    from: Option<Duration>,
    /// Only what starts before this time
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    to: Option<Duration>,
    #[command(flatten)]
    steps: StepFlags,
}

#[derive(clap::Args)]
pub struct StepFlags {
    /// A step ends where a range with this name does [default: found in the trace]
    #[arg(long, value_name = "GLOB", value_parser = kernel_glob)]
    step: Option<String>,
    /// Only these steps, counted from 0: such as 3, 3-7 or 3-, or `steady` for all after the warm-up
    #[arg(long, value_name = "STEPS")]
    steps: Option<Selection>,
}

impl StepFlags {
    pub fn build(self) -> Result<Choice> {
        Ok(Choice {
            marker: Patterns::new(self.step.as_slice())?,
            selection: self.steps,
        })
    }
}

impl Filters {
    pub fn build(self) -> Result<Filter> {
        Ok(Filter {
            ranks: self.rank,
            from: self.from,
            to: self.to,
            steps: self.steps.build()?,
            operators: Patterns::of_operators(&self.operator)?,
            kernels: Patterns::new(&self.kernel)?,
            backends: self.backend,
        })
    }
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let paths = &self.inputs.paths;
        let (trace, filter) = (load(paths)?, self.filters.build()?);
        let analysis = Analysis::of(&trace, &filter);
        analysis.steps.check(&filter.steps)?;
        terminal::print(&match self.format {
            // Collecting counters distorts the host's times, and they are what the user came for.
            Format::Text if self.by.is_empty() && !analysis.counters().is_empty() => {
                let views = [View::Source, View::Operator, View::Layer];
                analyze::text::render(&analysis, &views, self.all)
            }
            Format::Text if self.by.is_empty() => {
                overview::render(&analysis, &analysis.steady(&trace, &filter), self.all)
            }
            Format::Text => analyze::text::render(&analysis, &self.by, self.all),
            Format::Json => analyze::json::render(&analysis),
            Format::Html => {
                let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
                analyze::html::render(&analysis, &names.join(", "))?
            }
        })?;
        if let Some(least) = self.min_attributed
            && let Some(why) = analysis.ledger.falls_short_of(least)
        {
            terminal::say(&format!(
                "optrace: --min-attributed {least} is not met: {why}"
            ));
            return Ok(CHECK_FAILED);
        }
        Ok(0)
    }
}

fn share(text: &str) -> Result<f64> {
    let share = percent(text)?;
    ensure!(share <= 100.0, "no share is above 100");
    Ok(share)
}

fn operator_glob(text: &str) -> Result<String> {
    Patterns::of_operators(&[text.to_owned()]).map(|_| text.to_owned())
}

fn kernel_glob(text: &str) -> Result<String> {
    Patterns::new(&[text]).map(|_| text.to_owned())
}
