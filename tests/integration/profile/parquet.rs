//! `optrace profile --store parquet`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::fake_gpu::on_fake_gpu;
use super::losses::{assert_whole, contents};
use super::recorded::{after, profile, python, query, quietly};
use super::windows::{Job, attach};
use crate::support::{Analysis, OPTRACE, Out, assert_has, project, run};
use crate::tests;

const STORE: [&str; 2] = ["--store", "parquet"];

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        its_export_is_the_database_that_the_run_would_have_written,
        every_way_of_dying_keeps_the_finished_operators,
        analyze_recovers_all_that_a_killed_optrace_left,
        a_killed_run_and_its_export_count_once,
        a_short_soak_loses_no_operator_in_either_store,
        a_recovery_goes_on_after_the_last_part,
        a_finished_part_is_read_while_the_job_runs,
        a_window_of_attach_is_read_at_once_and_an_early_copy_counts_once,
        a_part_that_cannot_be_written_is_recovered,
        the_size_limit_holds,
        a_second_run_is_told_of_the_first_and_another_tracer_is_refused,
    ]
}

fn process_folders(out: &Out) -> Vec<PathBuf> {
    let mut folders = out.files();
    folders.retain(|it| it.join("process.parquet").exists());
    folders
}

/// All of a database that two runs of one program share. Ids follow the order of the records.
fn lasting(database: &Path) -> Vec<String> {
    let owner =
        "(SELECT extdata ->> 'message' FROM regions r WHERE r.stack_id = x.stack_id), tid = pid";
    let event = "(SELECT extdata FROM rocpd_event e WHERE e.id = x.event_id)";
    let queries = [
        "SELECT hash, machine_id, hostname, system_name, release, version FROM rocpd_info_node".to_owned(),
        "SELECT command, ppid > 0, start < (SELECT min(start) FROM regions), end >= (SELECT max(end) FROM regions) FROM rocpd_info_process".to_owned(),
        "SELECT id, type, name, product_name FROM rocpd_info_agent".to_owned(),
        "SELECT tag, value FROM rocpd_metadata WHERE tag NOT IN ('guid', 'uuid', 'optrace.run', 'optrace.overhead', 'optrace.roofs')".to_owned(),
        "SELECT stack_id, parent_stack_id, category, name, tid = pid, end >= start, json_remove(extdata, '$.stalled_at') FROM regions".to_owned(),
        format!("SELECT name, duration, dispatch_id, agent_abs_index, queue_id, stream_id, grid_x, workgroup_x, lds_size, scratch_size, vgpr_count, {owner} FROM kernels x"),
        format!("SELECT size, end - start, src_agent_id, dst_agent_id, stream_id, (SELECT string FROM rocpd_string WHERE id = name_id), {event} FROM rocpd_memory_copy x"),
        format!("SELECT type, level, size, agent_id, {event} FROM rocpd_memory_allocate x"),
        "SELECT stack_id, extdata FROM rocpd_event WHERE extdata LIKE '%replayed_in%'".to_owned(),
    ];
    let sorted = |sql: &String| {
        let mut rows = query(database, sql);
        assert!(!rows.is_empty(), "{sql}");
        rows.sort();
        rows
    };
    queries.iter().flat_map(sorted).collect()
}

fn its_export_is_the_database_that_the_run_would_have_written() {
    let flags = [
        "--shapes",
        "--lines",
        "--memory",
        "--api-calls",
        "--allocations",
    ];
    let record = |more: &[&str]| {
        let (out, flags) = (Out::new(), [&flags, more].concat());
        let ran = run(&on_fake_gpu(
            &out,
            &flags,
            "fake_graph.py",
            &["--token", "hush"],
        ));
        assert!(
            ran.status == 0 && !ran.stderr.contains("warning"),
            "{ran:#?}"
        );
        out
    };
    let (usual, compact) = (record(&[]), record(&["--store", "parquet", "-f", "rocpd"]));
    let (mut files, [process]) = (compact.files(), &process_folders(&compact)[..]) else {
        panic!("{:?}", compact.files());
    };
    files.retain(|it| it != process);
    let export = files[0].join("trace_results.db");
    let [found, expected] = [&export, &usual.files()[0]].map(|file| lasting(file).join("\n"));
    assert_eq!(found, expected);
    assert_has(&found, "--token ***");
    let ledger = compact.analysis().ledger(&["processes", "partial"]);
    assert_eq!(ledger, json!([1, false]));
}

fn every_way_of_dying_keeps_the_finished_operators() {
    let (out, ways) = (Out::new(), ["SIGKILL", "_exit"]);
    let ran = run(&profile(&out, &STORE, python("dies.py", &ways)));
    assert_eq!(ran.stderr.matches("ended abruptly").count(), 2, "{ran:#?}");
    assert_eq!(process_folders(&out).len(), out.files().len());
    let analysis = out.analysis();
    for way in ways {
        assert_eq!(analysis.at(&[way, "aten::ones"])["calls"], 100);
        assert_eq!(analysis.at(&[way])["unfinished"], 1);
    }
    assert_eq!(analysis.ledger(&["partial", "dropped"]), json!([true, 0]));
}

/// `OPTRACE_TEST_KILLS` asks for more than the usual number.
fn analyze_recovers_all_that_a_killed_optrace_left() {
    let kills = std::env::var("OPTRACE_TEST_KILLS").map_or(6, |text| text.parse().unwrap());
    let (mut moments, mut had_a_folder) = (ChaCha8Rng::seed_from_u64(7), 0);
    for _ in 0..kills {
        let (out, moment) = (Out::new(), moments.random_range(0..3000).to_string());
        let command = profile(&out, &STORE, python("kills_optrace.py", &[&moment]));
        assert_eq!(command.unchecked().read().unwrap(), "survived");
        had_a_folder += process_folders(&out).len();
        assert_whole(&out);
    }
    assert!(had_a_folder > 0);
}

fn a_killed_run_and_its_export_count_once() {
    for store in [&STORE[..], &[]] {
        let out = Out::new();
        let command = profile(&out, store, python("kills_optrace.py", &["0"]));
        assert_eq!(command.unchecked().read().unwrap(), "survived");
        let ledger = || out.analysis().ledger(&["processes", "ranges"]);
        let (alone, folder) = (ledger(), out.path().to_str().unwrap());
        let copy = format!("{folder}/copy");
        let ran = run(&duct::cmd!(
            OPTRACE, "export", folder, "--format", "parquet", "-o", copy
        ));
        assert_eq!(ran.status, 0, "{ran:#?}");
        assert_eq!(ledger(), alone);
    }
}

fn a_short_soak_loses_no_operator_in_either_store() {
    let (python, soak) = (&*crate::support::PYTHON, project("benches/kill_soak.py"));
    for mode in [&[][..], &["--every", "2"]] {
        let start = [
            soak.to_str().unwrap(),
            "--optrace",
            OPTRACE,
            "--kills",
            "12",
        ];
        let ran = run(&duct::cmd(python, [&start[..], mode].concat()));
        assert_eq!(ran.status, 0, "{ran:#?}");
        assert_eq!(ran.stdout.matches("2 kills of").count(), 6, "{ran:#?}");
    }
}

fn a_recovery_goes_on_after_the_last_part() {
    // Under a small limit the spool is freed early, and each time a part ends.
    let (out, flags) = (Out::new(), ["--store", "parquet", "--max-size", "30MB"]);
    let command = profile(&out, &flags, python("parts_then_kills.py", &["5"]));
    let made: u64 = command.unchecked().read().unwrap().parse().unwrap();
    let process = &process_folders(&out)[0];
    let stored = Analysis::of(process);
    assert!((1..made).contains(&stored.0["ledger"]["ranges"].as_u64().unwrap()));
    assert_has(
        &stored.ledger(&["problems"]).to_string(),
        "was not finished",
    );

    // A kill can fall between the files of a part.
    let mut later = (2..).map(|part| process.join(format!("paths-{part:06}.parquet")));
    fs::write(later.find(|it| !it.exists()).unwrap(), "half").unwrap();
    let (before, analysis) = (contents(out.path()), out.analysis());
    assert!(contents(out.path()) == before, "analyze changed the folder");
    let ledger = analysis.ledger(&["processes", "ranges", "partial"]);
    assert_eq!(ledger, json!([1, made + 1, false]));
    assert_eq!(analysis.at(&["outer", "inner"])["calls"], made);

    fs::remove_dir_all(process).unwrap();
    let problems = out.analysis().ledger(&["problems"]).to_string();
    assert_has(&problems, "earlier records has gone");
}

fn a_finished_part_is_read_while_the_job_runs() {
    let (out, (reader, writer)) = (Out::new(), std::io::pipe().unwrap());
    let command = profile(&out, &STORE, python("kills_optrace.py", &["-1", "wait"]));
    let mut lines = BufReader::new(command.stdin_file(reader).reader().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "waiting");
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        let analysis = out.analysis();
        assert_has(&analysis.ledger(&["problems"]).to_string(), "still running");
        if analysis.0["ledger"]["ranges"] != 0 {
            break;
        }
        assert!(Instant::now() < deadline);
        std::thread::sleep(Duration::from_millis(500));
    }
    drop(writer);
    assert_eq!(lines.count(), 1);
    assert_whole(&out);
    assert!(
        process_folders(&out)[0]
            .join("ranges-000002.parquet")
            .exists()
    );
}

fn a_window_of_attach_is_read_at_once_and_an_early_copy_counts_once() {
    let (out, flags) = (Out::new(), ["--store", "parquet", "--standby"]);
    let steps = "import select, sys, torch\nprint('ready', flush=True)\n\
        while not select.select([sys.stdin], [], [], 0.01)[0]: torch.ones(1)\nprint(0)";
    let command = after(&[&crate::support::PYTHON, "-c", steps], Vec::new());
    let mut job = Job::start(profile(&out, &flags, command));
    assert_eq!(job.line(), "ready");
    assert_eq!(attach(job.pid()).status, 0);
    // A part that waited for its time would come after 10 s.
    let deadline = Instant::now() + Duration::from_secs(5);
    while out.analysis().0["ledger"]["ranges"] == 0 {
        assert!(Instant::now() < deadline);
    }
    let (process, early) = (&process_folders(&out)[0], out.path().join("early"));
    let export = duct::cmd!(OPTRACE, "export", process, "--format=parquet", "-o", &early);
    assert_eq!(run(&export).status, 0);
    assert_eq!(attach(job.pid()).status, 0);
    job.finish();

    let figures = ["processes", "ranges", "partial"];
    let whole = Analysis::of(process).ledger(&figures);
    assert_ne!(Analysis::of(&early).ledger(&figures)[1], whole[1]);
    assert_eq!(out.analysis().ledger(&figures), whole);
}

fn a_part_that_cannot_be_written_is_recovered() {
    let out = Out::new();
    let job = python("kills_optrace.py", &["-1", "wait"]);
    let (reader, writer) = std::io::pipe().unwrap();
    let command = profile(&out, &STORE, job).stdin_file(reader);
    let running = command
        .stdout_null()
        .stderr_capture()
        .unchecked()
        .start()
        .unwrap();
    while process_folders(&out).is_empty() {
        assert!(running.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    // A folder takes the name of one of the part's files.
    fs::create_dir(process_folders(&out)[0].join("ranges-000001.parquet")).unwrap();
    drop(writer);
    let told = String::from_utf8_lossy(&running.wait().unwrap().stderr);
    assert_has(&told, "is incomplete: cannot write");
    assert_whole(&out);
}

fn the_size_limit_holds() {
    let (out, flags) = (Out::new(), ["--store", "parquet", "--max-size", "1MB"]);
    let job = "import time\nfrom _optrace import scopes\nscopes.ensure_python_tier()\n\
        for n in range(1, 400_000):\n scopes.push('inner', n, 'x', 2); scopes.pop()\n n % 500 or time.sleep(0.005)";
    let command = after(&[&crate::support::PYTHON, "-c", job], Vec::new());
    let ran = run(&profile(&out, &flags, command));
    assert_has(&ran.stderr, "the size limit of 1.0 MB");
    let bytes: usize = contents(out.path()).values().map(Vec::len).sum();
    assert!(bytes < 1_000_000, "{bytes}");
    let ledger = &out.analysis().0["ledger"];
    assert!(
        ledger["partial"] == true && ledger["ranges"].as_u64() > Some(1000),
        "{ledger}"
    );
}

fn a_second_run_is_told_of_the_first_and_another_tracer_is_refused() {
    let out = Out::new();
    let command = profile(&out, &STORE, python("kills_optrace.py", &["-1"]));
    quietly(&command);
    assert_has(&run(&command).stderr, "already holds databases");
    assert_eq!(out.analysis().ledger(&["processes"]), json!([2]));

    let words = [
        "profile", "--store", "parquet", "--emit", "nvtx", "echo", "ran",
    ];
    let ran = run(&duct::cmd(OPTRACE, words)
        .dir(out.path())
        .env("NV_COMPUTE_PROFILER_PERFWORKS_DIR", "1"));
    assert_eq!((ran.status, &*ran.stdout), (1, ""));
    assert_has(&ran.stderr, "optrace export --format parquet");
}
