//! `optrace analyze`, and the filters that it shares with `optrace diff`.

use std::fs;
use std::io::Write;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use super::CHECK_FAILED;
use super::load::{Inputs, load, warn_of_gaps};
use super::parts::analyze_in_parts;
use super::values::{name_variants, percent};
use crate::analyze::roofline::Formulas;
use crate::analyze::steps::{Choice, Selection};
use crate::analyze::text::overview;
use crate::analyze::views::{self, Layout, Sort, View};
use crate::analyze::{self, Analysis, Filter, Operators};
use crate::formats::load::roofs;
use crate::formats::{csv, export};
use crate::support::glob::Patterns;
use crate::support::{terminal, text};
use crate::trace::Trace;

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    inputs: Inputs,
    /// [default: by the ending of the file's name, or else text]
    #[arg(long, value_enum)]
    format: Option<Format>,
    /// Write to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The views to show in place of the overview; for CSV, one view
    #[arg(long, value_enum, value_delimiter = ',', value_name = "VIEW")]
    by: Vec<View>,
    /// In text, show every line, and names in full
    #[arg(long)]
    all: bool,
    /// In text and CSV, show only the N largest rows of each view
    #[arg(long, value_name = "N")]
    top: Option<NonZeroUsize>,
    /// In text and CSV, order the rows by this. Without --by, it shows the operator table
    #[arg(long, value_enum, value_name = "KEY")]
    sort: Option<Sort>,
    /// Exit with status 3 unless the trace is whole, and this share of the kernels' time is attributed
    #[arg(long, value_name = "PERCENT", value_parser = share)]
    min_attributed: Option<f64>,
    /// Hold the operators against these roofs [default: those that `optrace roofs` put beside the trace]
    #[arg(long, value_name = "FILE")]
    roofs: Option<PathBuf>,
    /// A TOML file with the FLOPs and bytes of your own operators
    #[arg(long, value_name = "FILE")]
    formulas: Option<PathBuf>,
    #[command(flatten)]
    filters: Filters,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Text,
    Json,
    Csv,
    Html,
}

name_variants! { Sort:
    Time "time" "GPU time, or host time for a trace without GPU work",
    Own "own" "The same, without that of the rows below",
    Host "host" "Host time",
    Calls "calls",
    Mean "mean" "The time of one call",
    Name "name",
}

name_variants! { View:
    Step "step" "Each step, with the split of its time",
    History "history" "Step time over the whole run, and what changed from early to late steps, and from usual to slow ones",
    Source "source" "Call trees, by the source line of their outermost frame",
    Operator "operator" "The operator table: one row for each source line and path",
    Layer "layer" "By layer path, with a column for each phase",
    Shape "shape" "By operator and input shapes",
    Kernel "kernel",
    Rank "rank" "Each rank's work and waiting, and the straggler",
    Collective "collective" "Collectives, with their sizes and bandwidth",
    Roofline "roofline" "Each operator's and layer's FLOP/s and bandwidth, beside the device's",
    Memory "memory" "The peak of memory, who holds it, and what grows",
}

#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Only ranges whose name or whole path matches, and all below them. One that matches nothing is split at commas and spaces
    #[arg(long, value_name = "GLOB", value_parser = operator_glob)]
    operator: Vec<String>,
    /// Only layers whose name or whole path matches, and their sublayers
    #[arg(long, value_name = "GLOB", value_parser = kernel_glob)]
    layer: Vec<String>,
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
            operators: Operators::new(&self.operator)?,
            layers: Patterns::new(&self.layer)?,
            kernels: Patterns::new(&self.kernel)?,
            backends: self.backend,
            ..Filter::default()
        })
    }
}

impl Arguments {
    fn format(&self) -> Format {
        let ending = self.output.as_deref().and_then(Path::extension);
        let named = || Format::from_str(ending?.to_str()?, true).ok();
        self.format.or_else(named).unwrap_or(Format::Text)
    }

    /// None for the overview. Flags that do not go together end the program, as clap does.
    fn views(&self) -> Vec<View> {
        let (mut views, is_csv) = (self.by.clone(), self.format() == Format::Csv);
        if views.is_empty() && (is_csv || self.sort.is_some()) {
            views.push(View::Operator);
        }
        let refuse =
            |why: String| clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, why).exit();
        if is_csv && views.len() > 1 {
            refuse("CSV holds one view, but --by names several\n".to_owned());
        }
        if let Some(sort) = self.sort
            && let Some(view) = views.iter().find(|view| !view.can_sort(sort))
        {
            refuse(
                format!("the {view:?} view has no such column as --sort {sort:?}\n").to_lowercase(),
            );
        }
        views
    }

    pub fn run(self) -> Result<u8> {
        let (format, chosen) = (self.format(), self.views());
        let layout = Layout {
            all: self.all,
            top: self.top.map(NonZeroUsize::get),
            sort: self.sort,
        };
        let paths = &self.inputs.paths;
        let formulas = self
            .formulas
            .as_deref()
            .map(formulas)
            .transpose()?
            .unwrap_or_default();
        let roofs = self.roofs.as_deref().map(roofs::read).transpose()?;
        let filter = Filter {
            formulas,
            wants_history: chosen.contains(&View::History),
            ..self.filters.build()?
        };
        let is_overview = format == Format::Text && chosen.is_empty();
        let in_parts = match format {
            Format::Html => None,
            _ => analyze_in_parts(paths, roofs.as_ref(), &filter, is_overview)?,
        };
        let whole = || -> Result<_> {
            let mut trace = load(paths)?;
            filter.formulas.check(&trace.tables)?;
            trace.roofs = roofs.map_or(trace.roofs, |it| vec![it]);
            let analysis = match is_overview {
                true => first_analysis(&trace, &filter),
                false => Analysis::of(&trace, &filter),
            };
            Ok((trace, analysis))
        };
        let (trace, analysis) = in_parts.map_or_else(whole, Ok)?;
        analysis.check(&filter)?;
        let text = match format {
            Format::Text if is_overview => Some(first_text(&trace, &analysis, &layout)),
            Format::Text => Some(analyze::text::render(&analysis, &chosen, &layout)),
            Format::Csv => {
                warn_of_gaps(&trace);
                let sheet = views::whole(&analysis, chosen[0], &layout);
                Some(csv::write::view::render(&sheet)?)
            }
            Format::Json => None,
            Format::Html => {
                let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
                Some(analyze::html::render(
                    &trace,
                    &filter,
                    &analysis,
                    &names.join(", "),
                )?)
            }
        };
        let write = |out: &mut dyn Write| match text {
            Some(text) => out.write_all(text.as_bytes()),
            None => analyze::json::write(&analysis, out),
        };
        match &self.output {
            Some(file) => {
                let ending = ["txt", "json", "csv", "html"][format as usize];
                export::write_with(file, &format!("analysis.{ending}"), &trace.files, write)?;
            }
            None => terminal::print_with(write)?,
        }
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

/// The text that `analyze` gives unless views are named.
pub fn first_screen(trace: &Trace, filter: &Filter, layout: &Layout) -> Result<(Analysis, String)> {
    let analysis = first_analysis(trace, filter);
    analysis.check(filter)?;
    let text = first_text(trace, &analysis, layout);
    Ok((analysis, text))
}

/// Collecting counters distorts the host's times, and they are what the user came for.
fn has_counters(trace: &Trace) -> bool {
    trace.processes.iter().any(|it| !it.counters.is_empty())
}

fn first_analysis(trace: &Trace, filter: &Filter) -> Analysis {
    match has_counters(trace) {
        true => Analysis::of(trace, filter),
        false => Analysis::of_steady(trace, filter),
    }
}

fn first_text(trace: &Trace, analysis: &Analysis, layout: &Layout) -> String {
    if !has_counters(trace) {
        return overview::render(analysis, layout);
    }
    let views = [View::Source, View::Operator, View::Layer];
    let top = layout.top.or((!layout.all).then_some(20));
    analyze::text::render(analysis, &views, &Layout { top, ..*layout })
}

fn formulas(file: &Path) -> Result<Formulas> {
    let read = || Formulas::parse(&text::decode(&fs::read(file)?));
    read().with_context(|| format!("cannot read {}", file.display()))
}

fn share(text: &str) -> Result<f64> {
    let share = percent(text)?;
    ensure!(share <= 100.0, "no share is above 100");
    Ok(share)
}

fn operator_glob(text: &str) -> Result<String> {
    Operators::new(&[text.to_owned()]).map(|_| text.to_owned())
}

fn kernel_glob(text: &str) -> Result<String> {
    Patterns::new(&[text]).map(|_| text.to_owned())
}
