//! The harness's command line.

use std::collections::BTreeSet;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::{env, thread};

use anyhow::{Context, Result, ensure};
use clap::builder::PossibleValue;
use clap::{Parser, ValueEnum};
use libtest_mimic::ColorSetting;

use crate::gate::Demands;
use crate::model::{Details, Device, Library, Method, Rule, Shard, Spec, Tool, Variants};
use crate::plan::Choice;
use crate::run::{Limits, Place, Store};
use crate::sweep::Request;

/// Each job holds a torch and, on a GPU, a CUDA context.
const MOST_DEFAULT_JOBS: usize = 16;
pub const CASE_TIMEOUT: u32 = 180;

#[derive(Clone, Parser)]
// All but the first two undo what libtest's options set.
#[command(
    name = "optrace-coverage",
    version,
    disable_version_flag = false,
    about = "Runs PyTorch operators under torch.profiler and under a profiler, and judges each one",
    long_about = None,
    help_template = "{about-with-newline}\n{usage-heading} {usage}\n\n{all-args}",
    override_usage = "optrace-coverage [OPTIONS] [FILTER]"
)]
pub struct Options {
    #[command(flatten, next_help_heading = "Options of libtest")]
    pub libtest: libtest_mimic::Arguments,

    /// Chooses the ATen overloads and the inputs [default: random, and printed; 0 with --shard]
    #[arg(long, env = "COVERAGE_SEED", value_name = "N", help_heading = "Cases")]
    pub coverage_seed: Option<u64>,
    /// The number of cases. The 70 structural ones always run; ATen overloads fill the rest
    #[arg(
        long,
        env = "COVERAGE_N",
        value_name = "N",
        default_value_t = 100,
        allow_negative_numbers = true,
        help_heading = "Cases"
    )]
    pub coverage_n: usize,
    /// Run every overload, variant and scenario, whatever the budget
    #[arg(long, help_heading = "Cases")]
    pub coverage_all: bool,
    /// Also call each overload with other types, sizes and layouts, and with its backward [default: sample, and all with --coverage-all]
    #[arg(long, value_enum, value_name = "WHICH", conflicts_with_all = ["program", "write_recipes", "compare"], help_heading = "Cases")]
    pub variants: Option<Variants>,
    #[arg(long, value_enum, default_value_t = DeviceChoice::Auto, help_heading = "Cases")]
    pub device: DeviceChoice,
    /// Run only the Ith of N disjoint parts of the cases, counting from 1
    #[arg(long, value_name = "I/N", help_heading = "Cases")]
    pub shard: Option<Shard>,
    /// Import this module, or this .py or .so file, which registers operators. May be repeated
    #[arg(
        long = "import",
        value_name = "MODULE",
        requires = "namespaces",
        help_heading = "Cases"
    )]
    pub imports: Vec<String>,
    /// Judge the operators of torch.ops.NAME in place of the usual cases. May be repeated
    #[arg(
        long = "namespace",
        value_name = "NAME",
        conflicts_with = "self_test",
        help_heading = "Cases"
    )]
    pub namespaces: Vec<String>,
    /// Judge the profiler on this Python command of your own, split as a shell would
    #[arg(long, value_name = "WORDS", value_parser = parse_program, help_heading = "Cases",
        conflicts_with_all = ["coverage_all", "shard", "recipes", "write_recipes", "judge", "merge", "resume", "self_test",
            "baseline", "namespaces", "compare", "max_overhead", "tool", "verdict", "print_python", "filter", "skip", "list"])]
    pub program: Option<Words>,
    /// Your own arguments for overloads, which replace the shipped ones, and further cases
    #[arg(long, value_name = "FILE", conflicts_with_all = ["judge", "merge"], help_heading = "Cases")]
    pub recipes: Option<PathBuf>,
    /// Judge nothing: search for every overload's arguments, and write them to this file
    #[arg(long, value_name = "FILE", help_heading = "Cases",
        conflicts_with_all = ["recipes", "judge", "merge", "resume", "self_test", "baseline", "require_ship", "list"])]
    pub write_recipes: Option<PathBuf>,

    /// A Python that has torch [default: the first on PATH, else a cached virtual environment]
    #[arg(
        long,
        env = "OPTRACE_PYTHON",
        value_name = "PATH",
        help_heading = "Running"
    )]
    pub python: Option<PathBuf>,
    /// Never download torch
    #[arg(long, help_heading = "Running")]
    pub no_download: bool,
    /// Set up the Python that a run would use, print its path, and stop
    #[arg(long, help_heading = "Running")]
    pub print_python: bool,
    /// The profiler to judge, on what it promises [default: optrace]
    #[arg(
        long = "profiler",
        value_enum,
        value_name = "NAME",
        help_heading = "Running"
    )]
    pub tool: Option<Tool>,
    /// Judge the profiler that this TOML file describes: its command, its format and its promises
    #[arg(long, value_name = "FILE", conflicts_with_all = ["tool", "program", "compare"], help_heading = "Running")]
    pub profiler_spec: Option<PathBuf>,
    #[arg(skip)]
    spec_command: Option<Vec<String>>,
    /// Run nothing: apply the rules that need no reference to this trace, or folder of traces, of any tool
    #[arg(long, value_name = "PATH", help_heading = "Running",
        conflicts_with_all = ["keep", "judge", "resume", "merge", "compare", "shard", "filter", "skip", "list", "print_python",
            "write_recipes", "recipes", "self_test", "baseline", "require_ship", "max_overhead", "junit", "report_html",
            "namespaces", "program", "tool", "profiler_spec", "profiler_cmd", "verdict", "coverage_all"])]
    pub check: Option<PathBuf>,
    /// The rule that decides each case [default: exact]
    #[arg(long, value_enum, value_name = "RULE", help_heading = "Running")]
    pub verdict: Option<Rule>,
    /// Another command for the profiler, split as a shell would. {out} stands for the folder in which it must
    /// leave its files, and the workload's command is appended
    #[arg(long, value_name = "WORDS", value_parser = parse_command, help_heading = "Running")]
    pub profiler_cmd: Option<Words>,
    /// The store into which optrace records. Parquet is judged by the databases that optrace exports from it [default: rocpd]
    #[arg(long, value_enum, value_name = "STORE", help_heading = "Running",
        conflicts_with_all = ["tool", "profiler_spec", "profiler_cmd", "judge", "merge", "compare", "check"])]
    pub store: Option<Store>,
    /// Whether optrace gets --shapes --lines [default: in every other attempt]
    #[arg(long, value_name = "BOOL", conflicts_with_all = ["profiler_cmd", "judge", "merge"], help_heading = "Running")]
    pub details: Option<bool>,
    /// The time limit of each process [default: 600, and 1 more per case]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Running")]
    pub timeout: Option<u32>,
    /// A case that takes longer than this has hung
    #[arg(long, value_name = "SECONDS", default_value_t = CASE_TIMEOUT, value_parser = clap::value_parser!(u32).range(1..), help_heading = "Running")]
    pub case_timeout: u32,
    /// How many processes run cases side by side [default: one per core, at most 16 and one per 5 GB of the GPU]
    #[arg(long, short, value_name = "N", value_parser = clap::value_parser!(u16).range(1..), help_heading = "Running")]
    jobs: Option<u16>,
    /// Work in this new or empty folder, and keep it whatever the verdict
    #[arg(long, value_name = "DIR", help_heading = "Running")]
    pub keep: Option<PathBuf>,
    /// Run nothing: judge a kept folder again
    #[arg(long, value_name = "DIR", conflicts_with_all = ["keep", "print_python"], help_heading = "Running")]
    pub judge: Option<PathBuf>,
    /// Go on with the run that was cut short in this folder
    #[arg(long, value_name = "DIR", conflicts_with_all = ["keep", "judge", "shard", "filter", "skip", "list"], help_heading = "Running")]
    pub resume: Option<PathBuf>,
    /// Run nothing: join the JSON reports of all shards of a run
    #[arg(long, value_name = "FILE", num_args = 1.., help_heading = "Running",
        conflicts_with_all = ["keep", "judge", "resume", "shard", "filter", "skip", "list", "print_python"])]
    pub merge: Vec<PathBuf>,
    /// Run nothing: show what changed over these JSON reports, and which cases are flaky
    #[arg(long, value_name = "FILE", num_args = 2.., help_heading = "Running",
        conflicts_with_all = ["keep", "judge", "resume", "merge", "shard", "filter", "skip", "list", "print_python",
            "write_recipes", "self_test", "baseline", "require_ship", "max_overhead", "junit", "report_html", "namespaces"])]
    pub compare: Vec<PathBuf>,
    /// After a clean run, plant faults in the profiler's output, and demand that each is caught
    #[arg(long, conflicts_with_all = ["merge", "resume", "shard", "baseline"], help_heading = "Running")]
    pub self_test: bool,

    /// Compare with this baseline, and apply its waivers
    #[arg(long, value_name = "FILE", help_heading = "Gate")]
    pub baseline: Option<PathBuf>,
    /// Write this run into the baseline, if it is complete and has no failure without a waiver
    #[arg(long, requires = "baseline", conflicts_with_all = ["shard", "filter", "skip"], help_heading = "Gate")]
    pub bless: bool,
    /// Exit with 0 only if the release verdict is ship
    #[arg(long, help_heading = "Gate")]
    pub require_ship: bool,
    /// Fail if the profiler adds more than this share of the time that torch.profiler adds, such as 0.5
    #[arg(long, value_name = "RATIO", value_parser = parse_ratio, allow_negative_numbers = true, help_heading = "Gate")]
    pub max_overhead: Option<f64>,

    /// Also write the report as JSON
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    pub report_json: Option<PathBuf>,
    /// Also write it as JUnit XML
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    pub junit: Option<PathBuf>,
    /// Also write it as one self-contained web page
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    pub report_html: Option<PathBuf>,
    /// Show what was matched in each case (also: ROCPROF_OPERATOR_MATCH_VERBOSE=1)
    #[arg(long, short, help_heading = "Report")]
    verbose: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum DeviceChoice {
    /// A GPU if torch sees one, else the CPU
    Auto,
    Cpu,
    Cuda,
    Rocm,
}

impl ValueEnum for Tool {
    fn value_variants<'a>() -> &'a [Self] {
        &Self::BUILT_IN
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Optrace => PossibleValue::new("optrace"),
            Self::RocprofCompute => PossibleValue::new("rocprof-compute")
                .help("AMD's `rocprof-compute profile --torch-trace`"),
            Self::EmitNvtx => {
                PossibleValue::new("emit-nvtx").help("PyTorch's emit_nvtx under NVIDIA's ncu")
            }
            Self::TorchProfiler => PossibleValue::new("torch-profiler")
                .help("torch.profiler's exported trace and key_averages()"),
            Self::Described(_) => return None,
        })
    }
}

impl ValueEnum for Store {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Rocpd, Self::Parquet]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(PossibleValue::new(match self {
            Self::Rocpd => "rocpd",
            Self::Parquet => "parquet",
        }))
    }
}

impl ValueEnum for Rule {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::Exact, Self::Overlap]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::Exact => PossibleValue::new("exact").help("Both sides agree on all that the profiler promises"),
            Self::Overlap => PossibleValue::new("overlap").help("AMD's looser rule, for comparison: one kernel name in common is enough. It never says ship"),
        })
    }
}

impl ValueEnum for Variants {
    fn value_variants<'a>() -> &'a [Self] {
        &[Self::None, Self::Sample, Self::All]
    }

    fn to_possible_value(&self) -> Option<PossibleValue> {
        Some(match self {
            Self::None => PossibleValue::new("none").help("Only each overload's recipe"),
            Self::Sample => PossibleValue::new("sample").help("Three that the seed chooses"),
            Self::All => PossibleValue::new("all").help("All that are valid"),
        })
    }
}

/// What the harness is to do.
pub enum Mode<'a> {
    Merge(&'a [PathBuf]),
    Compare(&'a [PathBuf]),
    Judge(&'a Path),
    PrintPython,
    List,
    WriteRecipes(&'a Path),
    Run,
}

#[derive(Clone)]
pub struct Words(pub Vec<String>);

fn parse_command(text: &str) -> Result<Words> {
    let words = shell_words::split(text)?;
    ensure!(
        words.iter().any(|word| word.contains("{out}")),
        "it must name its output folder as {{out}}"
    );
    Ok(Words(words))
}

fn parse_program(text: &str) -> Result<Words> {
    let words = shell_words::split(text)?;
    ensure!(
        !words.is_empty(),
        "it must be a command, such as 'python train.py'"
    );
    Ok(Words(words))
}

fn parse_ratio(text: &str) -> Result<f64> {
    let ratio = text
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it >= 0.0);
    ratio.context("it must be a ratio, such as 0.5 for half of what torch.profiler adds")
}

impl Options {
    /// Takes the profiler and its command from the file of `--profiler-spec`.
    pub fn read_spec(&mut self) -> Result<()> {
        if let Some(file) = &self.profiler_spec {
            let read =
                Spec::read(file).and_then(|(spec, words)| Ok((Tool::described(spec)?, words)));
            let (tool, words) =
                read.with_context(|| format!("cannot use the spec {}", file.display()))?;
            (self.tool, self.spec_command) = (Some(tool), Some(words));
        }
        Ok(())
    }

    pub fn demands(&self) -> Demands {
        Demands {
            ship: self.require_ship,
            overhead: self.max_overhead,
        }
    }

    pub fn mode(&self) -> Mode<'_> {
        match (&self.judge, &self.write_recipes) {
            _ if !self.merge.is_empty() => Mode::Merge(&self.merge),
            _ if !self.compare.is_empty() => Mode::Compare(&self.compare),
            (Some(folder), _) => Mode::Judge(folder),
            _ if self.print_python => Mode::PrintPython,
            _ if self.libtest.list => Mode::List,
            (_, Some(file)) => Mode::WriteRecipes(file),
            _ => Mode::Run,
        }
    }

    pub fn request(&self) -> Request<'_> {
        // Shards must agree on a seed, so theirs is never random.
        let agreed = self.coverage_seed.or(self.shard.map(|_| 0));
        let is_a_sample = !self.coverage_all && self.write_recipes.is_none();
        let budget = is_a_sample.then_some(self.coverage_n);
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        Request {
            choice: Choice {
                seed: agreed.unwrap_or_else(|| rand::random::<u32>().into()),
                budget,
                variants: (self.variants).unwrap_or(Variants::usual(budget, self.method())),
                device: self.device(),
                method: self.method(),
                library: self.library(),
                filter: self.libtest.filter.clone().unwrap_or_default(),
                is_exact: self.libtest.exact,
            },
            place: match (&self.resume, &self.keep) {
                (Some(folder), _) => Place::Resumed(folder),
                (_, Some(folder)) => Place::Kept(folder),
                _ => Place::Temporary,
            },
            limits: Limits {
                timeout: self.timeout,
                case_timeout: self.case_timeout,
                jobs: self
                    .jobs
                    .map_or_else(|| cores().min(MOST_DEFAULT_JOBS), usize::from),
                are_jobs_chosen: self.jobs.is_some(),
                hide_gpus: self.device == DeviceChoice::Cpu,
                details: self
                    .details
                    .map(|on| if on { Details::On } else { Details::Off }),
            },
            python: self.python.as_deref(),
            may_download: !self.no_download,
            recipes: self.recipes.as_deref(),
            profiler_command: (self.profiler_cmd.as_ref().map(|words| &words.0[..]))
                .or(self.spec_command.as_deref()),
            store: self.store.unwrap_or_default(),
            is_listing: self.libtest.list,
        }
    }

    pub fn device(&self) -> Option<Device> {
        match self.device {
            DeviceChoice::Auto => None,
            DeviceChoice::Cpu => Some(Device::Cpu),
            DeviceChoice::Cuda => Some(Device::Cuda),
            DeviceChoice::Rocm => Some(Device::Rocm),
        }
    }

    pub fn library(&self) -> Option<Library> {
        let namespaces: BTreeSet<_> = self.namespaces.iter().cloned().collect();
        (!namespaces.is_empty()).then(|| Library {
            imports: self.imports.clone(),
            namespaces: namespaces.into_iter().collect(),
        })
    }

    pub fn method(&self) -> Method {
        Method {
            tool: self.tool.unwrap_or_default(),
            rule: self.verdict.unwrap_or_default(),
        }
    }

    pub fn check_self_test(&self, method: Method) -> Result<()> {
        ensure!(
            !self.self_test || method.rule == Rule::Exact,
            "--self-test plants faults for the exact rule, which the overlap rule would miss"
        );
        Ok(())
    }

    pub fn is_verbose(&self) -> bool {
        self.verbose
            || env::var("ROCPROF_OPERATOR_MATCH_VERBOSE").is_ok_and(|value| means_yes(&value))
    }

    pub fn is_coloured(&self) -> bool {
        let set = |name| env::var_os(name).is_some_and(|value| !value.is_empty());
        match self.libtest.color {
            Some(ColorSetting::Always) => true,
            Some(ColorSetting::Never) => false,
            _ => !set("NO_COLOR") && (set("FORCE_COLOR") || io::stdout().is_terminal()),
        }
    }
}

fn means_yes(value: &str) -> bool {
    ["1", "true", "yes", "on"]
        .iter()
        .any(|yes| value.trim().eq_ignore_ascii_case(yes))
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, FromArgMatches};

    use super::*;

    #[test]
    fn the_budget_is_100_and_the_seed_is_open() {
        let without_environment =
            <Options as CommandFactory>::command().mut_args(|argument| argument.env(None));
        let options =
            Options::from_arg_matches(&without_environment.get_matches_from(["x"])).unwrap();
        assert_eq!((options.coverage_n, options.coverage_seed), (100, None));
    }

    #[test]
    fn a_negative_budget_is_a_usage_error() {
        let error = Options::try_parse_from(["x", "--coverage-n", "-1"])
            .err()
            .unwrap();
        assert_eq!(error.exit_code(), 2);
        assert!(
            error
                .to_string()
                .contains("invalid value '-1' for '--coverage-n")
        );
    }

    #[test]
    fn only_four_words_turn_verbose_on() {
        assert_eq!(["1", " TRUE ", "Yes", "on"].map(means_yes), [true; 4]);
        assert_eq!(["0", "", "y", "2"].map(means_yes), [false; 4]);
    }

    #[test]
    fn a_resumed_run_keeps_its_gate_and_its_limits() {
        let flags = "--python p --resume dir --baseline b --bless --timeout 5 --case-timeout 6";
        let options = Options::parse_from(format!("x {flags}").split(' '));
        let command = options.resume_command("x", "dir".as_ref());
        assert_eq!(command, format!("x {flags}"));
    }

    #[test]
    fn a_profiler_command_is_split_like_a_shell() {
        let options = Options::parse_from(["x", "--profiler-cmd", "sh 'a b' --to={out}/x --"]);
        assert_eq!(
            options.request().profiler_command.unwrap(),
            ["sh", "a b", "--to={out}/x", "--"]
        );
        assert!(Options::try_parse_from(["x", "--profiler-cmd", "tool"]).is_err());
    }
}
