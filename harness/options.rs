//! The harness's command line.

use std::env;
use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use libtest_mimic::ColorSetting;

use super::exit::{Exit, OrStop, Stop};
use super::plan::Plan;

/// Runs PyTorch operators under torch.profiler and under a profiler, and judges each one.
#[derive(Parser)]
#[command(name = "optrace-coverage", version)]
pub struct Options {
    #[command(flatten, next_help_heading = "Options of libtest")]
    pub libtest: libtest_mimic::Arguments,

    /// Chooses the ATen overloads and the inputs [default: random, and printed]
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
    /// Run every overload, whatever the budget
    #[arg(long, help_heading = "Cases")]
    pub coverage_all: bool,
    #[arg(long, value_enum, default_value_t = DeviceChoice::Auto, help_heading = "Cases")]
    pub device: DeviceChoice,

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
    /// The profiler to judge, split as a shell would. {out} stands for the folder in which it must
    /// leave rocpd files, and the workload's command is appended
    #[arg(long, value_name = "WORDS", value_parser = parse_command, help_heading = "Running")]
    profiler_cmd: Option<Words>,
    /// The time limit of each process [default: 600, and 1 more per case]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..), help_heading = "Running")]
    pub timeout: Option<u32>,
    /// Work in this new or empty folder, and keep it whatever the verdict
    #[arg(long, value_name = "DIR", help_heading = "Running")]
    pub keep: Option<PathBuf>,
    /// Run nothing: judge a kept folder again
    #[arg(long, value_name = "DIR", conflicts_with_all = ["keep", "print_python"], help_heading = "Running")]
    pub judge: Option<PathBuf>,

    /// Also write the report as JSON
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    pub report_json: Option<PathBuf>,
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

/// The command that records a workload into a folder.
pub struct Profiler(Vec<OsString>);

impl Profiler {
    pub fn command(&self, out: &Path) -> Vec<OsString> {
        let fill = |word: &OsString| match word.to_str() {
            Some(text) => text
                .split("{out}")
                .map(OsString::from)
                .collect::<Vec<_>>()
                .join(out.as_os_str()),
            None => word.clone(),
        };
        self.0.iter().map(fill).collect()
    }
}

impl Options {
    pub fn profiler(&self, built: Option<&Path>) -> Result<Profiler, Stop> {
        if let Some(Words(words)) = &self.profiler_cmd {
            return Ok(Profiler(words.iter().map(Into::into).collect()));
        }
        let beside = env::current_exe()
            .ok()
            .map(|own| own.with_file_name("optrace"));
        let on_path: Vec<_> = env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .map(|folder| folder.join("optrace"))
            .collect();
        let program = built
            .map(Path::to_owned)
            .into_iter()
            .chain(beside)
            .chain(on_path)
            .find(|path| path.is_file());
        let program = program
            .context("`optrace` is neither beside this program nor on PATH")
            .or_stop(Exit::Environment)?;
        Ok(Profiler(vec![
            program.into(),
            "profile".into(),
            "-o".into(),
            "{out}".into(),
            "--".into(),
        ]))
    }

    /// The shell command that repeats this run, or one case of it.
    pub fn command(&self, program: &str, plan: &Plan, case: Option<&str>) -> String {
        let mut words = vec!["--coverage-seed".to_owned(), plan.seed.to_string()];
        match plan.budget {
            Some(budget) => words.extend(["--coverage-n".to_owned(), budget.to_string()]),
            None => words.push("--coverage-all".to_owned()),
        }
        words.extend(["--device".to_owned(), plan.device.name().to_owned()]);
        if let Some(python) = &self.python {
            words.extend(["--python".to_owned(), python.display().to_string()]);
        }
        if let Some(Words(command)) = &self.profiler_cmd {
            words.extend(["--profiler-cmd".to_owned(), shell_words::join(command)]);
        }
        if let Some(case) = case {
            words.extend(["--exact".to_owned(), case.to_owned()]);
        } else {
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
    fn a_profiler_command_is_split_like_a_shell_and_gets_its_folder() {
        let options = Options::parse_from(["x", "--profiler-cmd", "tool 'a b' --to={out}/x --"]);
        assert_eq!(
            options.profiler(None).unwrap().command("/o ut".as_ref()),
            ["tool", "a b", "--to=/o ut/x", "--"]
        );
        assert!(Options::try_parse_from(["x", "--profiler-cmd", "tool"]).is_err());
    }
}
