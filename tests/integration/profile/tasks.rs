//! Scopes across tasks, greenlets and threads, and ranges without end.

use std::fs;

use serde_json::json;

use super::fake_gpu::on_fake_gpu;
use super::recorded::{Ranges, WITH_EXTRAS, after, profile, python, quietly};
use crate::support::{OPTRACE, Out, assert_has, project, rows, run};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        tasks_futures_and_forks_keep_their_own_ranges,
        a_launch_after_a_switch_is_its_tasks,
        what_passes_a_limit_is_cut_and_counted,
        a_long_backward_pass_is_linked_whole,
        the_spool_of_a_killed_first_release_is_recovered_whole,
    ];
    all.extend(tests![Program(WITH_EXTRAS): greenlets_uvloop_and_trio_keep_their_own_ranges]);
    all
}

/// Checks each claim of `expect.py`, by the marker and by the chain of parents.
#[track_caller]
fn assert_claims_hold(out: &Out, printed: &str) {
    fn spell<'a>(names: impl Iterator<Item = &'a str>) -> String {
        let class = |name: &'a str| name.strip_prefix("nn.Module.")?.strip_suffix(".forward");
        let own = names.filter(|name| !name.starts_with("autograd::"));
        let own: Vec<_> = own.map(|name| class(name).unwrap_or(name)).collect();
        own.join(">")
    }
    let (ranges, mut claims) = (Ranges::of(out), 0);
    for range in ranges.all() {
        assert!(range.extdata["unfinished"].is_null(), "{}", range.extdata);
        let Some(claim) = range.name.strip_prefix("under ") else {
            continue;
        };
        let marker = range.extdata["message"].as_str().unwrap();
        let mut frames = marker.split(":#").next().unwrap().split('/');
        frames.next_back();
        let parents: Vec<_> = ranges.outward(range).skip(1).collect();
        let parents = parents.iter().rev().map(|outer| &*outer.name);
        assert_eq!([spell(frames), spell(parents)], [claim; 2]);
        claims += 1;
    }
    assert_eq!(printed, format!("{claims}\n"));
}

fn tasks_futures_and_forks_keep_their_own_ranges() {
    let out = Out::new();
    let printed = quietly(&out.profile_script("tasks.py", &[])).stdout;
    assert_claims_hold(&out, &printed);
    let analysis = out.analysis();
    let whole = analysis.ledger(&["partial", "warnings"]);
    assert_eq!(whole, json!([false, []]));
    for (path, calls) in [
        (&["request"][..], 1100),
        (&["nn.Module.RecursiveScriptModule.forward", "forward"], 100),
        (&["fan"], 200),
    ] {
        assert_eq!(analysis.at(path)["calls"], calls, "{path:?}");
    }
    let step = "autograd::engine::evaluate_function: SinhBackward0";
    for task in ["first", "second"] {
        let path = [
            task,
            "torch.Tensor.backward",
            step,
            "aten::sinh",
            "SinhBackward0",
        ];
        assert_eq!(analysis.at(&path)["calls"], 1);
    }
}

fn greenlets_uvloop_and_trio_keep_their_own_ranges() {
    let out = Out::new();
    let command = after(&[WITH_EXTRAS], python("tasks_of_libraries.py", &[]));
    let printed = quietly(&profile(&out, &[], command)).stdout;
    assert_claims_hold(&out, &printed);
}

fn a_launch_after_a_switch_is_its_tasks() {
    let window = ["--api-calls", "--skip-steps", "1", "--steps", "1"];
    for (flags, rounds) in [(&[][..], 3), (&window, 1)] {
        let out = Out::new();
        quietly(&on_fake_gpu(&out, flags, "fake_tasks.py", &[]));
        let analysis = out.analysis();
        let kernels = ["a", "b", "c"].map(|task| analysis.at(&[task])["kernels"].clone());
        assert_eq!(kernels, [2, 3, 4].map(|launches| launches * rounds));
    }
}

fn what_passes_a_limit_is_cut_and_counted() {
    let (out, steps) = (Out::new(), 2000);
    let command = python("endless.py", &[&steps.to_string()]);
    assert_eq!(run(&profile(&out, &["--shapes"], command)).status, 0);
    let ranges = Ranges::of(&out);
    assert_eq!(ranges.named("NegBackward0").count(), steps);
    assert!((0..steps).all(|step| ranges.named(&format!("step {step}")).count() == 1));
    assert_eq!(ranges.values("aten::cat", "shapes"), json!([null]));
    let bytes = fs::metadata(&out.files()[0]).unwrap().len();
    assert!(bytes < 10_000 * steps as u64, "{bytes}");

    let sql = "SELECT count(*) FROM regions WHERE extdata LIKE '%/<cut>/%'";
    let cut = &rows(&out.database(), sql)[0];
    let text = duct::cmd!(OPTRACE, "analyze", out.path(), "--by=step")
        .read()
        .unwrap();
    assert_has(&text, &format!("cut the path of {cut} ranges"));
    assert_has(&text, "cut 3 texts");
}

/// Longer than the 131,072 nodes that the first release could link.
fn a_long_backward_pass_is_linked_whole() {
    let out = Out::of("long_backward.py", &["135000"]);
    let count = |text: &str| {
        let sql = format!("SELECT count(*) FROM rocpd_event WHERE extdata LIKE '%{text}%'");
        rows(&out.database(), &sql).concat()
    };
    let texts = [
        "/aten::neg/NegBackward0:#",
        "/aten::sinh/SinhBackward0:#",
        "unpaired",
    ];
    assert_eq!(texts.map(count), ["135000", "2", "0"]);
}

/// Its checkpoint has ranges that are open or have crossed, forward paths, and launches.
fn the_spool_of_a_killed_first_release_is_recovered_whole() {
    let (out, sample) = (Out::new(), project("golden/killed-0.1.0.tar.gz"));
    let unpack = duct::cmd!("tar", "--no-same-owner", "-xzf", sample);
    unpack.dir(out.path()).run().unwrap();
    let analysis = out.analysis();
    let fields = ["ranges", "kernels", "attributed", "partial", "warnings"];
    assert_eq!(analysis.ledger(&fields), json!([38, 2, 2, false, []]));
    for (path, calls) in [
        ("outer/nn.Module.Net.forward/fake::gemm", 2),
        ("outer/nn.Module.Identity.forward/first/second", 1),
        ("outer/nn.Module.Identity.forward/second/aten::cos", 1),
        (
            "outer/torch.Tensor.backward/autograd::engine::evaluate_function: TanhBackward0/\
             nn.Module.Sequential.forward/nn.Module.Tanh.forward/aten::tanh/TanhBackward0",
            1,
        ),
    ] {
        let row = analysis.at(&path.split('/').collect::<Vec<_>>());
        assert_eq!([&row["calls"], &row["unfinished"]], [calls, 0], "{path}");
    }
}
