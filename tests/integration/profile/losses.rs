//! Sudden death of the program or of optrace, full disks, and names that could be mangled.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::json;

use super::fake_gpu::on_fake_gpu;
use super::recorded::{
    Ranges, after, databases, expression, profile, python, query, quietly, under_optrace,
};
use crate::support::{Analysis, OPTRACE, Out, assert_has, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        every_way_of_dying_keeps_the_finished_operators,
        kernels_are_at_most_a_second_behind,
        two_hundred_killed_programs_keep_every_operator,
        a_process_that_died_before_its_lock_is_not_waited_for,
        analyze_recovers_all_that_a_killed_optrace_left,
        recovery_takes_a_live_program_and_a_damaged_spool,
        a_spool_is_freed_as_it_is_stored_and_the_rest_is_recovered,
        a_database_that_cannot_grow_is_recovered,
        a_long_reader_does_not_stop_the_collector,
        a_lingering_child_does_not_hold_up_the_end,
        odd_names_come_back_whole,
        cached_code_that_others_can_write_is_replaced,
    ]
}

fn every_way_of_dying_keeps_the_finished_operators() {
    let (out, ways) = (
        Out::new(),
        ["SIGKILL", "SIGINT", "SIGTERM", "SIGSEGV", "abort", "_exit"],
    );
    let ran = run(&out.profile_script("dies.py", &ways));
    assert_eq!(
        (ran.status, ran.stderr.matches("ended abruptly").count()),
        (128 + 9, 5)
    );
    assert_has(&ran.stderr, "was interrupted (SIGINT)");
    let analyses: Vec<_> = out.files().iter().map(|file| Analysis::of(file)).collect();
    for way in ways {
        let analysis = analyses
            .iter()
            .find(|each| each.find(&[way]).is_some())
            .unwrap();
        assert_eq!(analysis.at(&[way, "aten::ones"])["calls"], 100);
        // A KeyboardInterrupt closes the ranges that it passes through.
        assert_eq!(analysis.at(&[way])["unfinished"], u8::from(way != "SIGINT"));
        assert_eq!(analysis.ledger(&["partial", "dropped"]), json!([true, 0]));
    }
}

fn kernels_are_at_most_a_second_behind() {
    let out = Out::new();
    assert_eq!(
        run(&on_fake_gpu(&out, &[], "fake_dies.py", &[])).status,
        128 + 9
    );
    assert_eq!(
        out.analysis().ledger(&["attributed", "dropped", "partial"]),
        json!([1, 0, true])
    );
}

fn a_process_that_died_before_its_lock_is_not_waited_for() {
    let out = Out::new();
    let ran = run(&out.profile_script("dies_unlocked.py", &[]));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert!(!ran.stderr.contains("outlived"), "{}", ran.stderr);
    assert_eq!(out.files(), [] as [std::path::PathBuf; 0]);
}

fn two_hundred_killed_programs_keep_every_operator() {
    let out = Out::new();
    let ran = run(&out.profile_script("killed_children.py", &["200"]));
    assert_eq!(
        (ran.status, ran.stdout.lines().count()),
        (0, 200),
        "{}",
        ran.stderr
    );
    assert!(!ran.stderr.contains("optrace: error"), "{}", ran.stderr);
    let sql = "SELECT (SELECT pid FROM processes), (SELECT * FROM pragma_integrity_check), \
        (SELECT count(*) FROM rocpd_metadata WHERE tag = 'optrace.problem'), count(*) FROM regions \
        WHERE extdata LIKE '{\"message\":\"aten::neg_:%' AND extdata NOT LIKE '%unfinished%'";
    let stored: HashMap<_, _> = (out.files().iter())
        .map(|file| query(file, sql).concat())
        .map(|row| {
            row.split_once('|')
                .map(|(pid, rest)| (pid.to_owned(), rest.to_owned()))
                .unwrap()
        })
        .collect();
    for line in ran.stdout.lines() {
        let (pid, counted) = line.split_once(' ').unwrap();
        let counted: u64 = counted.parse().unwrap();
        // The kill can fall between an operator's end and its count.
        let right = [counted, counted + 1].map(|count| format!("ok|1|{count}"));
        let found = stored.get(pid);
        assert!(
            found.map_or(counted == 0, |row| right.contains(row)),
            "{line}: {found:?}"
        );
    }
}

pub fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut found = BTreeMap::new();
    for path in fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
    {
        if path.is_dir() {
            found.extend(contents(&path));
        } else if path.is_file() {
            found.insert(path.clone(), fs::read(path).unwrap());
        }
    }
    found
}

#[track_caller]
pub fn assert_whole(out: &Out) {
    let (before, analysis) = (contents(out.path()), out.analysis());
    assert_eq!(analysis.at(&["outer", "inner"])["calls"], 3000);
    assert_eq!(
        analysis.ledger(&["processes", "ranges", "partial"]),
        json!([1, 3001, false])
    );
    assert!(contents(out.path()) == before, "analyze changed the folder");
}

/// `OPTRACE_TEST_KILLS` asks for more than the usual number.
fn analyze_recovers_all_that_a_killed_optrace_left() {
    let kills = std::env::var("OPTRACE_TEST_KILLS").map_or(30, |text| text.parse().unwrap());
    let (mut moments, mut had_database) = (ChaCha8Rng::seed_from_u64(7), 0);
    for _ in 0..kills {
        let (out, moment) = (Out::new(), moments.random_range(0..3000).to_string());
        let command = profile(&out, &[], python("kills_optrace.py", &[&moment]));
        assert_eq!(command.unchecked().read().unwrap(), "survived");
        had_database += databases(&out).len();
        assert_whole(&out);
    }
    assert!(had_database > 0);
}

fn recovery_takes_a_live_program_and_a_damaged_spool() {
    let (out, (reader, writer)) = (Out::new(), std::io::pipe().unwrap());
    let command = profile(&out, &[], python("kills_optrace.py", &["1500", "wait"]));
    let mut lines =
        BufReader::new(command.stdin_file(reader).unchecked().reader().unwrap()).lines();
    assert_eq!(lines.next().unwrap().unwrap(), "waiting");
    let analysis = out.analysis();
    assert_eq!(analysis.at(&["outer", "inner"])["calls"], 3000);
    assert_eq!(analysis.at(&["outer"])["unfinished"], 1);
    assert_has(&analysis.ledger(&["problems"]).to_string(), "still running");
    drop(writer);
    assert_eq!(lines.count(), 1);
    assert_whole(&out);

    let files = contents(out.path());
    let second_segment = files
        .keys()
        .find(|path| path.extension() == Some("1".as_ref()));
    fs::write(second_segment.unwrap(), "damage").unwrap();
    let analysis = out.analysis();
    assert!((1..3000).contains(&analysis.at(&["outer", "inner"])["calls"].as_u64().unwrap()));
    assert_has(
        &analysis.ledger(&["problems"]).to_string(),
        "not all was recovered",
    );
}

fn a_spool_is_freed_as_it_is_stored_and_the_rest_is_recovered() {
    let out = Out::new();
    let command = profile(&out, &[], python("long_then_kills.py", &[]));
    assert_eq!(command.unchecked().read().unwrap(), "freed");
    let (before, analysis) = (contents(out.path()), out.analysis());
    assert!(contents(out.path()) == before, "analyze changed the folder");
    assert_eq!(analysis.at(&["outer", "aten::neg_"])["calls"], 255_000);
    assert_eq!(
        analysis.ledger(&["processes", "partial"]),
        json!([1, false])
    );
    let node = [
        "outer",
        "torch.Tensor.backward",
        "autograd::engine::evaluate_function: TanhBackward0",
        "nn.Module.Sequential.forward",
        "nn.Module.Tanh.forward",
        "aten::tanh",
        "TanhBackward0",
    ];
    assert_eq!(analysis.at(&node)["calls"], 1);

    assert_eq!(analysis.at(&["aten::zeros"])["calls"], 1);

    let (checkpoint, saved) = (before.iter().find(|file| file.0.ends_with("checkpoint"))).unwrap();
    fs::write(checkpoint, "").unwrap();
    let ran = run(&duct::cmd!(OPTRACE, "analyze", out.path()));
    assert_eq!(ran.status, 0);
    assert_has(&ran.stderr, "are not read: cannot read");
    assert_eq!(
        out.analysis().ledger(&["processes", "partial"]),
        json!([1, true])
    );

    fs::write(checkpoint, saved).unwrap();
    fs::remove_file(&databases(&out)[0]).unwrap();
    let problems = out.analysis().ledger(&["problems"]).to_string();
    assert_has(&problems, "earlier records has gone");
}

fn a_database_that_cannot_grow_is_recovered() {
    let out = Out::new();
    // The limit, in blocks of 512 bytes, binds optrace alone, and lets it unpack its runtime.
    let program = after(
        &["sh", "-c", "ulimit -Sf unlimited; exec \"$@\"", "sh"],
        python("kills_optrace.py", &["-1"]),
    );
    let limited = ["sh", "-c", "ulimit -Sf 1200; exec \"$@\"", "sh"];
    let ran = run(&expression(&after(
        &limited,
        under_optrace(&out, &[], program),
    )));
    assert_eq!(
        (ran.status, &*ran.stdout),
        (0, "survived\n"),
        "{}",
        ran.stderr
    );
    assert_has(&ran.stderr, "is incomplete: cannot write");
    assert_whole(&out);
}

fn a_long_reader_does_not_stop_the_collector() {
    let out = Out::new();
    let running = profile(&out, &[], python("ticks.py", &["7"]))
        .stderr_capture()
        .start()
        .unwrap();
    let reader = loop {
        assert!(running.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(50));
        let Some(file) = databases(&out).pop() else {
            continue;
        };
        let reader = rusqlite::Connection::open(file).unwrap();
        if reader
            .execute_batch("BEGIN; SELECT * FROM rocpd_event WHERE 0")
            .is_ok()
        {
            break reader;
        }
    };
    // Longer than SQLite's usual patience.
    std::thread::sleep(Duration::from_secs(6));
    drop(reader);
    assert_eq!(String::from_utf8_lossy(&running.wait().unwrap().stderr), "");
    assert_eq!(
        (out.files().len(), out.analysis().ledger(&["partial"])),
        (1, json!([false]))
    );
}

fn a_lingering_child_does_not_hold_up_the_end() {
    let (out, began) = (Out::new(), Instant::now());
    let ran = run(&out.profile_script("lingers.py", &[]));
    let child = rustix::process::Pid::from_raw(ran.stdout.trim().parse().unwrap()).unwrap();
    rustix::process::kill_process(child, rustix::process::Signal::KILL).unwrap();
    assert!(ran.status == 0 && began.elapsed() < Duration::from_secs(100));
    assert_has(&ran.stderr, "still running when the command ended");
    assert_eq!(out.analysis().at(&["aten::sin"])["calls"], 1);
}

fn odd_names_come_back_whole() {
    let names = [
        "'single' \"double\" \\",
        "two\nlines",
        "🔥",
        "a%2Fb%25",
        "a/b",
        "a:#1@b",
        "@",
        "x|torch",
        "/:#@|torch",
    ];
    let out = Out::of("odd_names.py", &names);
    let (analysis, ranges) = (out.analysis(), Ranges::of(&out));
    for name in names {
        let class = format!("nn.Module.{name}.forward");
        let path = [name, "nn.Module.Sequential.forward", &class, "aten::neg"];
        assert_eq!(analysis.at(&path)["calls"], 1);
        let line = format!("/{}.py:1", name.replace('/', ""));
        assert_eq!(analysis.at(&path[..3])["locations"], json!([line]));
    }
    let layers: Vec<_> = ranges
        .named("aten::neg")
        .filter_map(|range| ranges.layer(range))
        .collect();
    assert_eq!(layers, names);
    let replaced = analysis.at(&["bad \u{fffd}", "nn.Module.Identity.forward"]);
    assert_eq!(replaced["locations"], json!(["/bad \u{fffd}.py:1"]));
}

fn cached_code_that_others_can_write_is_replaced() {
    let (cache, out) = (Out::new(), Out::new());
    let torch = crate::support::OtherTorch::unknown();
    let lax = ["sh", "-c", "umask 0; exec \"$@\"", "sh"];
    let record = |out: &Out| {
        let program = after(
            &[
                "sh",
                "-c",
                "stat -c %a \"$OPTRACE_SPOOL\"; exec \"$@\"",
                "sh",
            ],
            python("one_operator.py", &[]),
        );
        let command = expression(&after(&lax, under_optrace(out, &[], program)));
        let command = torch.first_on_path(&command);
        assert_eq!(
            quietly(&command.env("OPTRACE_CACHE_DIR", cache.path())).stdout,
            "700\n"
        );
    };
    let entry = |start: &str| {
        let is_it = |file: &PathBuf| {
            let name = file.file_name().unwrap().to_str().unwrap();
            name.starts_with(start) && !name.ends_with(".lock")
        };
        cache.files().into_iter().find(is_it).unwrap()
    };
    record(&out);
    fs::write(entry("layout-"), "not a layout").unwrap();
    fs::write(entry("runtime-").join("ctypes.py"), "raise SystemExit(9)").unwrap();
    for (path, mode) in [(entry("layout-"), 0o600), (entry("runtime-"), 0o700)] {
        assert_eq!(
            fs::metadata(&path).unwrap().permissions().mode() & 0o777,
            mode
        );
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    }
    record(&Out::new());
    assert!(!entry("runtime-").join("ctypes.py").exists());

    fs::set_permissions(cache.path(), fs::Permissions::from_mode(0o777)).unwrap();
    let command = duct::cmd!(OPTRACE, "profile", "-o", out.path(), "true");
    let ran = run(&command.env("OPTRACE_CACHE_DIR", cache.path().join("inside")));
    assert_has(&ran.stderr, "running without a cache");
}
