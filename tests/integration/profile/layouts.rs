//! The table of layouts, its probe, and what the C++ tier reads by them.

use std::fs;

use serde_json::json;

use super::recorded::{Ranges, expression, profile, python, quietly};
use crate::support::{OtherTorch, Out, project, rows};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    tests![Nothing:
        awkward_inputs_are_described_without_a_compiler,
        the_probe_refuses_wrong_layouts_and_survives_them,
        a_known_release_needs_no_headers,
        eight_processes_measure_an_unknown_torch_once,
    ]
}

fn tier(out: &Out) -> Vec<String> {
    let sql = "SELECT value FROM rocpd_metadata WHERE tag = 'optrace.tier'";
    rows(&out.database(), sql)
}

fn awkward_inputs_are_described_without_a_compiler() {
    let (out, cache, command) = (Out::new(), Out::new(), python("awkward_inputs.py", &[]));
    let profiled = profile(&out, &["--shapes"], command.clone()).env("CXX", "no-such-compiler");
    let ran = quietly(&profiled.env("OPTRACE_CACHE_DIR", cache.path()));
    assert_eq!(ran.stdout.lines().count(), 4);
    assert_eq!(ran.stdout, quietly(&expression(&command)).stdout);

    let ranges = Ranges::of(&out);
    for (name, shapes, dtype) in [
        ("aten::sin", "[[1,2,1,2,1,2,3]]", "bfloat16"),
        ("aten::cos", "[[]]", "complex64"),
        ("aten::tan", "[[4]]", "float32"),
        ("aten::exp", "[null]", "float32"),
        ("aten::log", "[null]", "float32"),
    ] {
        assert_eq!(ranges.values(name, "shapes")[0], shapes, "{name}");
        assert_eq!(ranges.values(name, "dtypes")[0], format!("[\"{dtype}\"]"));
    }
    for (name, field, expected) in [
        ("c10d::allreduce_", "bytes", json!([24, null, 28])),
        ("c10d::allreduce_", "group", json!(["1", "0", null])),
        ("c10d::allgather_", "bytes", json!([5, 12])),
        ("c10d::barrier", "bytes", json!([null])),
        ("c10d::barrier", "group_size", json!([1])),
    ] {
        assert_eq!(ranges.values(name, field), expected, "{name} {field}");
    }
}

fn the_probe_refuses_wrong_layouts_and_survives_them() {
    let out = Out::new();
    let command = out.profile_script("wrong_layouts.py", &[]);
    let ran = crate::support::run(&command.env("OPTRACE_BACKENDS", ""));
    assert_eq!(ran.status, 0, "{ran:#?}");
    // These lead to no address, and nothing that the probe may make has them set.
    let is_unseen =
        |it: &str| it.ends_with("_bit") || ["forward_thread", "debug_slot"].contains(&it);
    assert!(ran.stdout.lines().all(is_unseen), "{ran:#?}");
}

fn a_known_release_needs_no_headers() {
    let (out, torch) = (Out::new(), OtherTorch::without_headers());
    quietly(&torch.without_a_compiler(&out.profile_script("one_operator.py", &[])));
    assert_eq!(tier(&out), ["c++"]);
}

fn eight_processes_measure_an_unknown_torch_once() {
    let (cache, outs) = (Out::new(), [(); 8].map(|()| Out::new()));
    let (torch, log) = (OtherTorch::unknown(), cache.path().join("compiles"));
    let script = r#"echo once >> "$0"; exec c++ "$@""#;
    let compiler = shell_words::join(["sh", "-c", script, log.to_str().unwrap()]);
    let start = |out: &Out| {
        let command = torch.first_on_path(&out.profile_script("scopes.py", &[]));
        let command = command.env("OPTRACE_CACHE_DIR", cache.path());
        command.env("CXX", &compiler).start().unwrap()
    };
    for (running, out) in outs.each_ref().map(start).iter().zip(&outs) {
        running.wait().unwrap();
        assert_eq!(tier(out), ["c++"]);
    }
    assert_eq!(fs::read_to_string(log).unwrap(), "once\n");

    // Only a comment differs, so the table must have this row.
    let is_row = |name: &str| name.starts_with("layout-") && !name.ends_with(".lock");
    let mut files = cache.files().into_iter();
    let file = files.find(|file| is_row(file.file_name().unwrap().to_str().unwrap()));
    let row = fs::read_to_string(file.unwrap()).unwrap();
    let table = fs::read_to_string(project("src/agent/torch/layouts.txt")).unwrap();
    assert!(row.len() > 100 && table.contains(&row), "{row}");
}
