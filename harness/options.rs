//! The harness's command line.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::{env, thread};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use libtest_mimic::ColorSetting;

use crate::method::{Method, Rule, Tool};
use crate::plan::{Device, Setup, word};
use crate::profiler::Profiler;
use crate::shard::Shard;

/// Each job holds a torch and, on a GPU, a CUDA context.
const MOST_DEFAULT_JOBS: usize = 8;
const CASE_TIMEOUT: u32 = 180;

/// Runs PyTorch operators under torch.profiler and under a profiler, and judges each one.
#[derive(Clone, Parser)]
#[command(name = "optrace-coverage", version)]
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
    /// Run every overload and every scenario, whatever the budget
    #[arg(long, help_heading = "Cases")]
    pub coverage_all: bool,
    #[arg(long, value_enum, default_value_t = DeviceChoice::Auto, help_heading = "Cases")]
    pub device: DeviceChoice,
    /// Run only the Ith of N disjoint parts of the cases, counting from 1
    #[arg(long, value_name = "I/N", help_heading = "Cases")]
    pub shard: Option<Shard>,
    /// Take the overloads' arguments from this file instead of the shipped ones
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
    tool: Option<Tool>,
    /// The rule that decides each case [default: exact]
    #[arg(long, value_enum, value_name = "RULE", help_heading = "Running")]
    pub verdict: Option<Rule>,
    /// Another command for the profiler, split as a shell would. {out} stands for the folder in which it must
    /// leave its files, and the workload's command is appended
    #[arg(long, value_name = "WORDS", value_parser = parse_command, help_heading = "Running")]
    profiler_cmd: Option<Words>,
    /// The time limit of each process [default: 600, and 1 more per case]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Running")]
    pub timeout: Option<u32>,
    /// A case that takes longer than this has hung
    #[arg(long, value_name = "SECONDS", default_value_t = CASE_TIMEOUT, value_parser = clap::value_parser!(u32).range(1..), help_heading = "Running")]
    pub case_timeout: u32,
    /// How many processes run side by side [default: one per core, at most 8]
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
    /// After a clean run, plant faults in the profiler's output, and demand that each is caught
    #[arg(long, conflicts_with_all = ["judge", "merge", "resume", "shard", "baseline"], help_heading = "Running")]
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

#[derive(Clone)]
struct Words(Vec<String>);

fn parse_command(text: &str) -> Result<Words> {
    let words = shell_words::split(text)?;
    ensure!(
        words.iter().any(|word| word.contains("{out}")),
        "it must name its output folder as {{out}}"
    );
    Ok(Words(words))
}

impl Options {
    /// `on_rocm` is the Python of a run on an AMD GPU.
    pub fn profiler(&self, on_rocm: Option<&Path>) -> Result<Profiler> {
        let tool = self.method().tool;
        match &self.profiler_cmd {
            Some(Words(words)) => Profiler::from_words(tool, words),
            None => Profiler::installed(tool, on_rocm),
        }
    }

    pub fn method(&self) -> Method {
        Method {
            tool: self.tool.unwrap_or_default(),
            rule: self.verdict.unwrap_or_default(),
        }
    }

    pub fn check_self_test(&self) -> Result<()> {
        ensure!(
            !self.self_test || self.method() == Method::default(),
            "--self-test plants faults for {}, not for {}",
            Method::default(),
            self.method()
        );
        Ok(())
    }

    /// `None` for every overload.
    pub fn budget(&self) -> Option<usize> {
        (!self.coverage_all && self.write_recipes.is_none()).then_some(self.coverage_n)
    }

    /// Shards must agree on a seed, so theirs is never random.
    pub fn seed(&self) -> u64 {
        let agreed = self.coverage_seed.or(self.shard.map(|_| 0));
        agreed.unwrap_or_else(|| rand::random::<u32>().into())
    }

    /// What no flag has chosen is as in the stored run.
    pub fn prefer(&mut self, stored: &Setup) {
        self.tool.get_or_insert(stored.method.tool);
        self.verdict.get_or_insert(stored.method.rule);
        self.device = match (self.device, stored.device) {
            (DeviceChoice::Auto, Device::Cpu) => DeviceChoice::Cpu,
            (DeviceChoice::Auto, Device::Cuda) => DeviceChoice::Cuda,
            (DeviceChoice::Auto, Device::Rocm) => DeviceChoice::Rocm,
            (chosen, _) => chosen,
        };
    }

    /// A stored run says what it is. A flag that says otherwise means that it is the wrong run.
    pub fn check_against(&self, stored: &Setup) -> Result<()> {
        let (seed, device) = (stored.seed, stored.device.name());
        let asked = self
            .device
            .to_possible_value()
            .expect("no device is hidden");
        ensure!(
            self.device == DeviceChoice::Auto || asked.get_name() == device,
            "--device {} was asked for, but the stored run is of {device}",
            asked.get_name()
        );
        // The variable is often set for a whole CI job, and then says nothing about this run.
        let ambient = env::var("COVERAGE_SEED")
            .ok()
            .and_then(|text| text.parse().ok());
        ensure!(
            [None, ambient, Some(seed)].contains(&self.coverage_seed),
            "another seed was asked for than the stored run's, which is {seed}"
        );
        ensure!(
            !self.coverage_all || stored.budget.is_none(),
            "--coverage-all was asked for, but the stored run is a sample of {}",
            stored.budget_name()
        );
        ensure!(
            self.tool.is_none_or(|tool| tool == stored.method.tool),
            "another profiler was asked for than the stored run's, which is {}",
            stored.method.tool.name()
        );
        Ok(())
    }

    /// For verdicts that are already given.
    pub fn check_rule(&self, stored: &Setup) -> Result<()> {
        ensure!(
            self.verdict.is_none_or(|rule| rule == stored.method.rule),
            "another --verdict was asked for than the stored run's, which is {}. --judge applies either to a kept folder",
            word(stored.method.rule)
        );
        Ok(())
    }

    pub fn jobs(&self) -> usize {
        let cores = || thread::available_parallelism().map_or(1, usize::from);
        self.jobs
            .map_or_else(|| cores().min(MOST_DEFAULT_JOBS), usize::from)
    }

    /// The shell command that repeats this run, or one case of it.
    pub fn command(&self, program: &str, setup: &Setup, case: Option<&str>) -> String {
        let mut words = vec!["--coverage-seed".to_owned(), setup.seed.to_string()];
        match setup.budget {
            Some(budget) => words.extend(["--coverage-n".to_owned(), budget.to_string()]),
            None => words.push("--coverage-all".to_owned()),
        }
        words.extend(["--device".to_owned(), setup.device.name().to_owned()]);
        let Method { tool, rule } = setup.method;
        if tool != Tool::default() {
            words.extend(["--profiler".to_owned(), tool.name()]);
        }
        if rule != Rule::default() {
            words.extend(["--verdict".to_owned(), word(rule)]);
        }
        words.extend(optrace::support::secrets::mask_words(&self.tools()));
        if let Some(case) = case {
            words.extend(["--exact".to_owned(), case.to_owned()]);
        } else {
            words.extend(setup.shard.map(|shard| format!("--shard={shard}")));
            words.extend(self.self_test.then(|| "--self-test".to_owned()));
            words.extend(
                self.libtest
                    .skip
                    .iter()
                    .map(|skipped| format!("--skip={skipped}")),
            );
            words.extend(
                self.libtest
                    .exact
                    .then(|| "--exact".to_owned())
                    .into_iter()
                    .chain(self.libtest.filter.clone()),
            );
        }
        format!("{program} {}", shell_words::join(words))
    }

    /// The shell command that goes on with this run.
    pub fn resume_command(&self, program: &str, folder: &Path) -> String {
        let mut words = self.tools();
        words.extend(path_flags([
            ("--resume", Some(folder)),
            ("--baseline", self.baseline.as_deref()),
            ("--report-json", self.report_json.as_deref()),
            ("--junit", self.junit.as_deref()),
            ("--report-html", self.report_html.as_deref()),
        ]));
        words.extend(self.require_ship.then(|| "--require-ship".to_owned()));
        words.extend(self.bless.then(|| "--bless".to_owned()));
        if let Some(limit) = self.timeout {
            words.extend(["--timeout".to_owned(), limit.to_string()]);
        }
        if self.case_timeout != CASE_TIMEOUT {
            words.extend(["--case-timeout".to_owned(), self.case_timeout.to_string()]);
        }
        format!("{program} {}", shell_words::join(words))
    }

    /// The flags that choose the Python, the recipes and the profiler.
    fn tools(&self) -> Vec<String> {
        let mut words = path_flags([
            ("--python", self.python.as_deref()),
            ("--recipes", self.recipes.as_deref()),
        ]);
        if let Some(Words(command)) = &self.profiler_cmd {
            words.extend(["--profiler-cmd".to_owned(), shell_words::join(command)]);
        }
        words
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

fn path_flags<const N: usize>(flags: [(&str, Option<&Path>); N]) -> Vec<String> {
    let words =
        |(flag, path): (&str, Option<&Path>)| Some([flag.to_owned(), path?.display().to_string()]);
    flags.into_iter().filter_map(words).flatten().collect()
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
    fn h1_the_budget_is_100_and_the_seed_is_open() {
        let without_environment =
            <Options as CommandFactory>::command().mut_args(|argument| argument.env(None));
        let options =
            Options::from_arg_matches(&without_environment.get_matches_from(["x"])).unwrap();
        assert_eq!((options.coverage_n, options.coverage_seed), (100, None));
    }

    #[test]
    fn h2_a_negative_budget_is_a_usage_error() {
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
    fn h5_only_four_words_turn_verbose_on() {
        assert_eq!(["1", " TRUE ", "Yes", "on"].map(means_yes), [true; 4]);
        assert_eq!(["0", "", "y", "2"].map(means_yes), [false; 4]);
    }

    #[test]
    fn a_profilers_hash_covers_what_its_wrapper_runs() {
        let script = tempfile::NamedTempFile::with_suffix(".sh").unwrap();
        let command = format!("sh {} {{out}}", script.path().display());
        let options = Options::parse_from(["x", "--profiler-cmd", &command]);
        let [old, new] = ["old", "new"].map(|text| {
            std::fs::write(&script, text).unwrap();
            options.profiler(None).unwrap().identity().unwrap().sha256
        });
        assert_ne!(old, new);
    }

    #[test]
    fn a_resumed_run_keeps_its_gate_and_its_limits() {
        let flags = "--baseline b --bless --timeout 5 --case-timeout 6";
        let options = Options::parse_from(format!("x {flags}").split(' '));
        let command = options.resume_command("x", "dir".as_ref());
        assert_eq!(command, format!("x --resume dir {flags}"));
    }

    #[test]
    fn a_profiler_commands_secrets_stay_out_of_its_identity() {
        let options = Options::parse_from(["x", "--profiler-cmd", "sh --api-key hunter2 {out}"]);
        let identity = options.profiler(None).unwrap().identity().unwrap();
        assert_eq!(identity.command, "sh --api-key '***' {out}");
    }

    #[test]
    fn a_profiler_command_is_split_like_a_shell_and_gets_its_folder() {
        let options = Options::parse_from(["x", "--profiler-cmd", "sh 'a b' --to={out}/x --"]);
        assert_eq!(
            options.profiler(None).unwrap().command("/o ut".as_ref())[1..],
            ["a b", "--to=/o ut/x", "--"]
        );
        assert!(Options::try_parse_from(["x", "--profiler-cmd", "tool"]).is_err());
    }
}
