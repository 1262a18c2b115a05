//! Runs the commands of docs/tutorial.md, and compares what they print with the page.

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, iter};

use libtest_mimic::Trial;
use regex::Regex;
use tempfile::TempDir;

use crate::support::{OPTRACE, PYTHON, assert_has, project, run};
use crate::tests;

/// The shell prints this line after each block of commands.
const END_OF_BLOCK: &str = "-- end of block --";

pub fn all() -> Vec<Trial> {
    let mut trials = tests!(Nothing: the_commands_print_what_the_page_shows);
    trials.extend(tests!(Gpu: on_a_gpu_the_commands_show_kernels));
    trials
}

/// One `sh` block of the page, with the lines of the `text` blocks that follow it.
struct Step {
    commands: String,
    shown: Vec<String>,
}

fn steps() -> Vec<Step> {
    let page = fs::read_to_string(project("docs/tutorial.md")).unwrap();
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step {
                commands: commands.to_owned(),
                shown: Vec::new(),
            }),
            ("text", output) => {
                let lines = output.lines().filter(|line| line.trim() != "...");
                let step = steps.last_mut().unwrap();
                step.shown.extend(lines.map(str::to_owned));
            }
            (language, _) => assert_eq!(language, "python"),
        }
    }
    steps
}

/// Runs all steps in one shell, as a reader does, and returns the output of each.
fn follow(steps: &[Step], variables: &[(&str, &str)]) -> Vec<String> {
    let blocks: Vec<_> = steps.iter().map(|step| &*step.commands).collect();
    let script = blocks.join(&format!("echo '{END_OF_BLOCK}'\n"));
    // The harness would print OPTRACE_PYTHON as a flag, so it finds that Python on PATH.
    let programs = [OPTRACE, &PYTHON].map(|it| Path::new(it).parent().unwrap().to_owned());
    let path = env::var_os("PATH").unwrap();
    let path = env::join_paths(programs.into_iter().chain(env::split_paths(&path))).unwrap();
    let scratch = TempDir::new().unwrap();
    let mut shell = duct::cmd!("bash", "-ec", script)
        .dir(project(""))
        .env("PATH", path)
        .env_remove("OPTRACE_PYTHON")
        // torch's threads would spin while other tests hold the cores.
        .env("OMP_NUM_THREADS", "1")
        .env("TMPDIR", scratch.path());
    for (name, value) in variables {
        shell = shell.env(name, value);
    }
    let ran = run(&shell);
    assert!(
        ran.status == 0 && !ran.stderr.contains("optrace: warning"),
        "{ran:#?}"
    );
    let outputs: Vec<_> = ran.stdout.split(END_OF_BLOCK).map(str::to_owned).collect();
    assert_eq!(outputs.len(), steps.len());
    outputs
}

/// A line's words, less the times and shares that differ from run to run.
fn stable_words(line: &str) -> Vec<String> {
    static MEASURED: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"[0-9.]+(%| [num]?s\b)").unwrap());
    let masked = MEASURED.replace_all(line, "FIGURE");
    masked.split_whitespace().map(str::to_owned).collect()
}

fn the_commands_print_what_the_page_shows() {
    let steps = steps();
    assert!(steps.iter().any(|step| !step.shown.is_empty()));
    // The page shows the output of a machine without a GPU.
    let outputs = follow(&steps, &[("CUDA_VISIBLE_DEVICES", "")]);
    for (Step { commands, shown }, output) in iter::zip(steps, outputs) {
        let printed: Vec<_> = output.lines().map(stable_words).collect();
        for line in shown {
            assert!(
                printed.contains(&stable_words(&line)),
                "the page shows `{line}`, but\n{commands}printed:\n{output}"
            );
        }
    }
}

fn on_a_gpu_the_commands_show_kernels() {
    let output = follow(&steps(), &[]).concat();
    for part in [
        "matched by name, count and owner",
        "PASS  nn.Module.Linear.__call__",
        "FAIL  nn.Module.Linear.__call__",
        "100.00% of GPU time",
        "Layers, by GPU time",
    ] {
        assert_has(&output, part);
    }
}
