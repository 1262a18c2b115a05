//! `optrace profile --shapes` stores the device's roofs with the trace.

use std::fs;
use std::path::Path;

use serde_json::json;

use super::fake_gpu::{on_fake_gpu, with_driver};
use crate::support::{Analysis, OPTRACE, Out, PYTHON, assert_has, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        the_first_run_measures_and_later_ones_copy,
        a_gpus_cached_roofs_are_found_by_its_name,
    ]
}

fn has_roofs(folder: &Path) -> bool {
    Analysis::of(folder).0["roofline"]["roofs"] != json!([])
}

fn the_first_run_measures_and_later_ones_copy() {
    let scratch = Out::new();
    let profile = |out: &str, when: &str, variables: &[(&str, &str)]| {
        let (out, program) = (scratch.path().join(out), script("one_operator.py"));
        let flags = [
            "profile",
            "--shapes",
            "--measure-roofs",
            when,
            "-o",
            out.to_str().unwrap(),
        ];
        let command = duct::cmd(
            OPTRACE,
            flags
                .into_iter()
                .chain([&**PYTHON, program.to_str().unwrap()]),
        );
        let command = command.env("OPTRACE_CACHE_DIR", scratch.path().join("cache"));
        let ran = run(&(variables.iter()).fold(command, |command, it| command.env(it.0, it.1)));
        assert_eq!(ran.status, 0, "{ran:#?}");
        (has_roofs(&out), ran.stderr)
    };
    assert_eq!(profile("script", "auto", &[]), (false, String::new()));
    let (has_them, said) = profile("first", "always", &[]);
    assert!(
        has_them && said.contains("measuring the roofs of the CPU"),
        "{said}"
    );
    assert_eq!(profile("later", "never", &[]), (true, String::new()));
    // They are those of all the CPU's threads.
    assert!(!profile("rank", "always", &[("RANK", "1")]).0);
    assert!(!profile("thread", "never", &[("OMP_NUM_THREADS", "1")]).0);
}

fn a_gpus_cached_roofs_are_found_by_its_name() {
    let cache = Out::new();
    let profile = |out: &Out, store| {
        let command = on_fake_gpu(
            out,
            &["--shapes", "--measure-roofs", "always", "--store", store],
            "fake_gpu.py",
            &[],
        );
        run(&with_driver(command)
            .env("OPTRACE_CACHE_DIR", cache.path())
            .env("RANK", "0"))
    };
    let first = Out::new();
    let ran = profile(&first, "rocpd");
    assert_eq!(ran.status, 0);
    assert_has(
        &ran.stderr,
        "other ranks may still run. Once the device is idle, run: optrace roofs -o",
    );
    let sql = "SELECT (SELECT product_name FROM rocpd_info_agent WHERE type = 'GPU'), value FROM rocpd_metadata WHERE tag = 'optrace.torch'";
    let both = |row: &rusqlite::Row| Ok((row.get(0)?, row.get(1)?));
    let (gpu, torch): (String, String) = first.database().query_row(sql, [], both).unwrap();

    let host = optrace::support::cache::key([rustix::system::uname().nodename().to_bytes()]);
    let entries = cache.path().join("roofs").join(host);
    fs::create_dir_all(&entries).unwrap();
    for (device, torch, rate) in [("Other", &*torch, 1), (&gpu, "1.0", 2), (&gpu, &torch, 3)] {
        let roofs = json!({"device": device, "torch": torch, "is_gpu": true, "bytes_per_second": rate, "flops_per_second": {}});
        fs::write(entries.join(format!("{rate}.json")), roofs.to_string()).unwrap();
    }
    fs::write(entries.join("damaged.json"), "{").unwrap();
    for store in ["rocpd", "parquet"] {
        let second = Out::new();
        assert_eq!(profile(&second, store).stderr, "");
        let roofs = &second.analysis().0["roofline"]["roofs"];
        assert_eq!(
            (&roofs[0]["bytes_per_second"], &roofs[1]),
            (&json!(3.0), &json!(null))
        );
    }
}
