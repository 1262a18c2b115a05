//! Recording only part of a job: windows, standby and `optrace attach`.

use std::io::{BufRead, BufReader, PipeWriter, Read};
use std::thread;
use std::time::Duration;

use duct::ReaderHandle;
use serde_json::json;

use super::fake_gpu::on_fake_gpu;
use super::recorded::{Ranges, databases, profile, python, quietly};
use crate::support::{OPTRACE, Out, Ran, assert_has, rows, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        a_window_of_steps_holds_exactly_those,
        steps_are_counted_across_optimizers_that_replace_each_other,
        a_window_that_opens_inside_a_model_has_whole_layer_paths,
        a_window_of_time_opens_and_closes,
        a_job_in_standby_records_while_attached,
        attach_and_window_flags_name_what_is_wrong,
    ];
    all.extend(tests![Gpu: a_gpu_job_in_standby_has_its_kernels_while_attached]);
    all
}

fn steps(out: &Out) -> Vec<u64> {
    let ranges = Ranges::of(out);
    let number = |name: &str| name.strip_prefix("step ")?.parse().ok();
    ranges
        .all()
        .iter()
        .filter_map(|range| number(&range.name))
        .collect()
}

/// A job that runs until it is finished or dropped.
pub struct Job {
    output: BufReader<ReaderHandle>,
    input: PipeWriter,
}

impl Job {
    pub fn start(command: duct::Expression) -> Self {
        let (reader, input) = std::io::pipe().unwrap();
        let command = command
            .env("PYTHONDONTWRITEBYTECODE", "1")
            .stdin_file(reader);
        Self {
            output: BufReader::new(command.reader().unwrap()),
            input,
        }
    }

    pub fn line(&mut self) -> String {
        self.output.by_ref().lines().next().unwrap().unwrap()
    }

    pub fn pid(&self) -> u32 {
        self.output.get_ref().pids()[0]
    }

    /// Returns its last step.
    pub fn finish(self) -> u64 {
        drop(self.input);
        let lines: Vec<_> = self.output.lines().map(Result::unwrap).collect();
        lines
            .last()
            .unwrap()
            .split(' ')
            .next()
            .unwrap()
            .parse()
            .unwrap_or(0)
    }
}

pub fn attach(pid: u32) -> Ran {
    run(&duct::cmd!(
        OPTRACE,
        "attach",
        pid.to_string(),
        "--duration",
        "0.5"
    ))
}

fn a_window_of_steps_holds_exactly_those() {
    let out = Out::new();
    let ran = quietly(&on_fake_gpu(
        &out,
        &["--skip-steps", "3", "--steps", "2"],
        "fake_steps.py",
        &["9"],
    ));
    assert_eq!(steps(&out), [4, 5]);
    let analysis = out.analysis();
    assert_eq!(
        out.kernels_in_one(&["step 4", "nn.Module.Net.forward", "fake::gemm"]),
        1
    );
    assert_eq!(analysis.at(&["optimizer.Wraps.step"])["calls"], 2);
    assert_eq!(
        analysis.ledger(&["kernels", "attributed", "partial"]),
        json!([2, 2, false])
    );
    // Four calls of the driver a step and the runtime's copy, each with a callback on the way in and out.
    assert_eq!(ran.stdout, format!("9 {}\n", 2 * 5 * 2));
}

fn a_window_that_opens_inside_a_model_has_whole_layer_paths() {
    let out = Out::new();
    quietly(&profile(
        &out,
        &["--skip-steps", "1"],
        python("steps_inside.py", &[]),
    ));
    let ranges = Ranges::of(&out);
    let layers = ["Tanh", "ReLU", "Sigmoid"]
        .map(|class| ranges.values(&format!("nn.Module.{class}.forward"), "layer"));
    assert_eq!(json!(layers), json!([[], ["1.1"], ["2"]]));
}

fn a_window_of_time_opens_and_closes() {
    // Without torch, whose import takes an unknown time.
    let out = Out::new();
    quietly(&profile(
        &out,
        &["--delay", "2", "--duration", "1"],
        python("ticks.py", &["4"]),
    ));
    let sql = "SELECT (min(r.start) - p.start) / 1e9, (max(r.start) - min(r.start)) / 1e9 FROM regions r, rocpd_info_process p";
    let row = rows(&out.database(), sql).concat();
    let [first, length] = row
        .split('|')
        .map(|cell| cell.parse::<f64>().unwrap())
        .collect::<Vec<_>>()[..]
    else {
        panic!("{row}");
    };
    assert!(
        (0.5..2.5).contains(&first) && (0.5..1.5).contains(&length),
        "{row}"
    );
}

fn a_job_in_standby_records_while_attached() {
    let out = Out::new();
    let mut job = Job::start(on_fake_gpu(
        &out,
        &["--standby"],
        "fake_steps.py",
        &["input"],
    ));
    assert_eq!(job.line(), "ready 0", "CUPTI has a subscriber in standby");
    attach_twice(job, &out, &["nn.Module.Net.forward", "fake::gemm"]);
}

fn a_gpu_job_in_standby_has_its_kernels_while_attached() {
    let out = Out::new();
    let mut job = Job::start(profile(&out, &["--standby"], python("gpu_steps.py", &[])));
    assert_eq!(job.line(), "ready");
    thread::sleep(Duration::from_millis(200));
    let owner = ["nn.Module.ReLU.forward", "aten::relu", "aten::clamp_min"];
    attach_twice(job, &out, &owner);
}

/// Each step of the job has one kernel, at the path `owner`.
fn attach_twice(job: Job, out: &Out, owner: &[&str]) {
    assert_eq!(databases(out).len(), 0);

    assert_has(
        &attach(job.pid()).stderr,
        "recorded 1 of the job's processes",
    );
    thread::sleep(Duration::from_secs(1));
    // The database can be read while the job runs on.
    let early = out.analysis();
    assert!(early.0["ledger"]["ranges"].as_u64().unwrap() > 0);
    let program = super::recorded::query(&databases(out)[0], "SELECT pid FROM processes").concat();
    assert_eq!(attach(program.parse().unwrap()).status, 0);
    thread::sleep(Duration::from_secs(1));
    let last = job.finish();

    let steps = steps(out);
    let windows: Vec<_> = steps.chunk_by(|a, b| a + 1 == *b).collect();
    assert!(
        windows.len() == 2 && steps[0] > 3 && steps[steps.len() - 1] < last,
        "{steps:?} of {last}"
    );
    let analysis = out.analysis();
    for window in windows {
        let step = format!("step {}", window[1]);
        assert_eq!(out.kernels_in_one(&[&[&*step], owner].concat()), 1);
    }
    assert_eq!(analysis.ledger(&["dropped", "partial"]), json!([0, false]));
}

fn attach_and_window_flags_name_what_is_wrong() {
    let refused = |pid, why| {
        let ran = attach(pid);
        assert_eq!(ran.status, 1);
        assert_has(&ran.stderr, why);
    };
    refused(u32::MAX, "there is no process");
    let out = Out::new();
    let mut job = Job::start(profile(
        &out,
        &[],
        python("kills_optrace.py", &["-1", "wait"]),
    ));
    assert_eq!(job.line(), "waiting");
    refused(job.pid(), "is not in standby");
    // Only root can make a job that is another user's.
    let spool = out.files().into_iter().find(|file| file.is_dir()).unwrap();
    if std::os::unix::fs::chown(spool, Some(65534), None).is_ok() {
        refused(job.pid(), "only a job's own user");
    }
    job.finish();

    for flags in [
        &["--steps", "0"][..],
        &["--steps", "1", "--standby"],
        &["--delay=-1"],
        &["--duration", "soon"],
    ] {
        assert_eq!(
            run(&profile(&out, flags, vec!["true".into()])).status,
            2,
            "{flags:?}"
        );
    }
    let ran = run(&profile(
        &Out::new(),
        &["--skip-steps", "5"],
        python("ticks.py", &["0.1"]),
    ));
    assert_has(
        &ran.stderr,
        "nothing was recorded: no optimizer's steps reached the window",
    );
}

fn steps_are_counted_across_optimizers_that_replace_each_other() {
    let (out, flags) = (Out::new(), ["--skip-steps", "2", "--steps", "2"]);
    quietly(&profile(&out, &flags, python("new_optimizers.py", &[])));
    assert_eq!(steps(&out), [3, 4]);
}
