//! Limits of the machine and of the trace: disk space, open files, and the end of the command.

use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use super::fake_gpu::on_fake_gpu;
use super::recorded::{
    after, databases, expression, profile, python, query, quietly, under_optrace,
};
use super::rocm::on_rocm;
use crate::support::{Analysis, OPTRACE, Out, assert_has, run};
use crate::tests;

const STOPPED: &str = "recording stopped early, as the run's files reached";
const MB: u64 = 1_000_000;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        recording_stops_at_the_size_limit,
        the_size_limit_holds_without_optrace,
        the_default_limit_is_half_of_the_free_space,
        a_bad_size_is_refused,
        launched_kernels_arrive_after_the_stop,
        ranks_share_a_limit_and_other_runs_do_not,
        rocprofv3_is_paused_at_the_limit,
        passes_share_a_limit,
        the_stop_is_told_at_once_and_attach_cannot_undo_it,
        more_processes_than_open_files_are_recorded,
        processes_that_outlive_the_command_keep_their_records,
    ]
}

fn stored_bytes(out: &Out) -> u64 {
    let size = |file| fs::metadata(file).unwrap().len();
    databases(out).into_iter().map(size).sum()
}

/// The most that the folder held, as `outgrows.py` printed it.
fn peak(printed: &str) -> u64 {
    printed.trim().split_once(' ').unwrap().1.parse().unwrap()
}

/// The limit is the only problem, and nothing from after the stop is there.
#[track_caller]
fn assert_stopped_cleanly(analysis: &Analysis) {
    assert_eq!(analysis.ledger(&["partial", "dropped"]), json!([true, 0]));
    for problem in analysis.0["ledger"]["problems"].as_array().unwrap() {
        assert_has(problem.as_str().unwrap(), STOPPED);
    }
    for row in analysis.operators() {
        let is_late = row["path"].as_array().unwrap().contains(&json!("late"));
        assert!(!is_late && row["unfinished"] == 0, "{row}");
    }
}

fn recording_stops_at_the_size_limit() {
    // A deep range grows a hundredfold in the database.
    for depth in [1, 150] {
        let out = Out::new();
        let program = python("outgrows.py", &[&depth.to_string()]);
        let ran = run(&profile(&out, &["--max-size", "8MB"], program));
        assert_eq!(ran.status, 0, "{}", ran.stderr);
        assert_has(
            &ran.stderr,
            &format!("warning: {STOPPED} the size limit of 8.0 MB"),
        );
        let (stored, peak) = (stored_bytes(&out), peak(&ran.stdout));
        assert!(
            (2 * MB..9 * MB).contains(&stored) && peak < 9 * MB,
            "{stored} {peak}"
        );
        assert_eq!(out.files().len(), 1);
        let analysis = out.analysis();
        assert_stopped_cleanly(&analysis);
        let mut path = vec!["a range with a rather long name"; depth];
        path.push("inner");
        let inner = analysis.at(&path)["calls"].as_u64().unwrap();
        assert_eq!(analysis.ledger(&["ranges"]), json!([inner + depth as u64]));
    }
}

fn the_size_limit_holds_without_optrace() {
    let out = Out::new();
    let command = profile(
        &out,
        &["--max-size", "8MB"],
        python("outgrows.py", &["1", "kill"]),
    );
    let printed = command.stderr_to_stdout().unchecked().read().unwrap();
    let (warning, sizes) = printed.split_once('\n').unwrap();
    assert_has(warning, STOPPED);
    assert!(peak(sizes) < 8 * MB, "{sizes}");
    let analysis = out.analysis();
    assert_stopped_cleanly(&analysis);
    assert!(analysis.0["ledger"]["ranges"].as_u64().unwrap() > 3000);
}

fn the_default_limit_is_half_of_the_free_space() {
    let out = Out::new();
    let first_word = "od -An -tu8 -N8 \"$OPTRACE_SPOOL/allowance\"";
    let ran = run(&out.profile(&["sh", "-c", first_word]));
    let limit: f64 = ran.stdout.trim().parse().unwrap();
    let disk = rustix::fs::statvfs(out.path()).unwrap();
    let share = limit / (disk.f_bavail * disk.f_frsize) as f64;
    // Other tests write to the disk meanwhile.
    assert!((0.4..0.6).contains(&share), "{share}");
}

fn a_bad_size_is_refused() {
    for (size, cause) in [
        ("lots", "such as 500MB or 2GiB"),
        ("-1GB", "such as 500MB or 2GiB"),
        ("5 parsecs", "such as 500MB or 2GiB"),
        ("500", "the least is 1MB"),
    ] {
        let ran = run(&profile(
            &Out::new(),
            &["--max-size", size],
            vec!["true".into()],
        ));
        assert_eq!(ran.status, 2);
        assert_has(&ran.stderr, cause);
    }
}

fn launched_kernels_arrive_after_the_stop() {
    let out = Out::new();
    let ran = run(&on_fake_gpu(
        &out,
        &["--max-size", "5MiB"],
        "fake_outgrows.py",
        &[],
    ));
    assert_eq!((ran.status, &*ran.stdout), (0, "0 0\n"), "{}", ran.stderr);
    let analysis = out.analysis();
    assert_stopped_cleanly(&analysis);
    let gemm = analysis.at(&["outer", "nn.Module.Net.forward", "fake::gemm"]);
    let [calls, kernels] = ["calls", "kernels"].map(|field| gemm[field].as_u64().unwrap());
    // The stop can fall between an operator's start and its launch.
    assert!(
        kernels > 500 && [calls - 1, calls].contains(&kernels),
        "{gemm}"
    );
    assert_eq!(
        analysis.ledger(&["kernels", "attributed"]),
        json!([kernels, kernels])
    );
}

fn ranks_share_a_limit_and_other_runs_do_not() {
    let out = Out::new();
    let rank = |step: &str, rank: u32| {
        profile(&out, &["--max-size", "12MB"], python("outgrows.py", &["1"]))
            .env("SLURM_STEP_ID", step)
            .env("SLURM_PROCID", rank.to_string())
            .stdout_null()
            .stderr_null()
            .start()
            .unwrap()
    };
    for running in [0, 1, 2].map(|number| rank("0", number)) {
        running.wait().unwrap();
    }
    // A rank that starts after the others have ended.
    rank("0", 3).wait().unwrap();
    let job = stored_bytes(&out);
    assert!((3 * MB..14 * MB).contains(&job), "{job}");
    assert_stopped_cleanly(&out.analysis());

    rank("1", 0).wait().unwrap();
    assert!(stored_bytes(&out) - job > 3 * MB);
}

fn rocprofv3_is_paused_at_the_limit() {
    let out = Out::new();
    let ran = run(&on_rocm(
        &out,
        &["--max-size", "2MB"],
        "rocm_outgrows.py",
        &[],
    ));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    let analysis = out.analysis();
    assert_stopped_cleanly(&analysis);
    let [calls, kernels] =
        ["calls", "kernels"].map(|field| analysis.at(&["outer", "inner"])[field].as_u64().unwrap());
    assert!(
        kernels > 500 && [calls - 1, calls].contains(&kernels),
        "{calls} {kernels}"
    );
    assert_eq!(
        analysis.ledger(&["kernels", "warnings"]),
        json!([kernels, []])
    );
}

fn passes_share_a_limit() {
    let out = Out::new();
    let passes =
        ["SQ_WAVES", "WRITE_SIZE", "FETCH_SIZE", "VALUBusy"].map(|name| ["--counters", name]);
    // Each pass takes 0.5 MB.
    let flags = [&["--max-size", "1.3MB"], passes.as_flattened()].concat();
    let ran = run(&on_rocm(&out, &flags, "rocm_outgrows.py", &["once"]));
    assert_eq!(ran.status, 1, "{}", ran.stderr);
    assert_has(&ran.stderr, "so the rest are not run");
    let first = Analysis::of(&out.path().join("pass_1"));
    assert_eq!(first.ledger(&["kernels", "partial"]), json!([1, false]));
    assert!(!out.path().join("pass_4").exists());
    assert_has(&out.analysis().ledger(&["problems"]).to_string(), STOPPED);
}

fn the_stop_is_told_at_once_and_attach_cannot_undo_it() {
    let (out, (reader, input)) = (Out::new(), std::io::pipe().unwrap());
    let program = ["sh", "-c", "echo started; exec \"$@\" > /dev/null", "sh"];
    let program = after(&program, python("outgrows.py", &["1", "standby", "wait"]));
    let command = profile(&out, &["--standby", "--max-size", "2MB"], program);
    let job = command
        .stdin_file(reader)
        .stderr_to_stdout()
        .reader()
        .unwrap();
    let mut lines = BufReader::new(&job).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "started");
    let pid = job.pids()[0].to_string();
    let attach = duct::cmd!(OPTRACE, "attach", pid, "--duration", "60");
    assert_has(&run(&attach).stderr, STOPPED);
    assert_has(&lines.next().unwrap(), STOPPED);
    let again = run(&attach);
    assert_eq!(again.status, 1);
    assert_has(&again.stderr, "the job records no more");
    drop(input);
    lines.for_each(drop);
    assert_stopped_cleanly(&out.analysis());
}

/// `OPTRACE_TEST_WORKERS` asks for more than the usual number.
fn more_processes_than_open_files_are_recorded() {
    let workers = std::env::var("OPTRACE_TEST_WORKERS").unwrap_or("70".to_owned());
    let out = Out::new();
    let limited = [
        "sh",
        "-c",
        "ulimit -Sn 48; ulimit -Hn 64; exec \"$@\"",
        "sh",
    ];
    let command = under_optrace(&out, &[], python("crowd.py", &[&workers]));
    assert_eq!(
        quietly(&expression(&after(&limited, command))).stdout,
        "48 64\n"
    );
    let (analysis, workers) = (out.analysis(), workers.parse::<Value>().unwrap());
    assert_eq!(
        analysis.ledger(&["processes", "partial"]),
        json!([workers, false])
    );
    for name in ["first", "second"] {
        assert_eq!(analysis.at(&[name])["calls"], workers);
    }
    assert_eq!(query(&out.files()[0], "PRAGMA integrity_check"), ["ok"]);
}

fn processes_that_outlive_the_command_keep_their_records() {
    let runs = [("forks", 2, 6001), ("shell", 1, 1)].map(|(kind, processes, ranges)| {
        let out = Out::new();
        let command = profile(&out, &[], python("outlives.py", &[kind])).stderr_to_stdout();
        (command.reader().unwrap(), out, processes, ranges)
    });
    for (job, out, processes, ranges) in runs {
        let mut lines = BufReader::new(&job).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.contains("some process has outlived the command")));
        while job.try_wait().unwrap().is_none() {
            std::thread::yield_now();
        }
        // The pipe closes when the last of them has ended.
        assert_eq!(lines.count(), 0);
        assert_eq!(
            out.analysis().ledger(&["processes", "ranges", "partial"]),
            json!([processes, ranges, false])
        );
    }
}
