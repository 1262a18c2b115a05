//! CUPTI beside the program's own users of it.

use serde_json::json;

use super::fake_gpu::{LIBRARY, on_fake_gpu, owners};
use super::recorded::{profile, python, quietly};
use crate::support::{Out, PYTHON, assert_has, run, script};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        the_program_gets_what_it_would_get_alone_and_so_do_we,
        torchs_own_kineto_gets_its_kernels,
        what_cupti_cannot_share_is_left_to_the_program_and_named,
    ];
    all.extend(tests![Gpu:
        proton_torch_profiler_and_inductors_timer_work_as_alone,
        protons_sampling_works_and_the_gap_is_named,
        a_finalized_cupti_goes_on_or_is_named,
    ]);
    all
}

fn alone(name: &str, arguments: &[&str]) -> String {
    let script = script(name);
    let command = duct::cmd(&*PYTHON, [&[script.to_str().unwrap()], arguments].concat());
    let ran = run(&command);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    ran.stdout
}

fn assert_whole(out: &Out) {
    let ledger = out
        .analysis()
        .ledger(&["unattributed", "dropped", "partial"]);
    assert_eq!(ledger, json!([0, 0, false]));
}

fn the_program_gets_what_it_would_get_alone_and_so_do_we() {
    let expected = alone("fake_own_cupti.py", &[LIBRARY.to_str().unwrap()]);
    assert_has(&expected, "(10, 'subscribed', True)");
    let kernels_with = |flags| {
        let out = Out::new();
        let ran = quietly(&on_fake_gpu(&out, flags, "fake_own_cupti.py", &[]));
        assert_eq!(ran.stdout, expected);
        assert_whole(&out);
        owners(&out).join(" ")
    };
    assert_eq!(
        kernels_with(&[]),
        "after|after|1 again|again|5 before|before|1 between|between|4 padded|padded|2 \
         serial|serial|5 subscribed|subscribed|5 unsubscribed|unsubscribed|5 watched|watched|2"
    );
    assert_eq!(
        kernels_with(&["--skip-steps", "1"]),
        "after|after|1 again|again|5 between|between|1"
    );
}

/// The first session has only the CPU's activity, and comes before the window.
fn torchs_own_kineto_gets_its_kernels() {
    let out = Out::new();
    let command = on_fake_gpu(&out, &["--skip-steps", "1"], "fake_kineto.py", &[]);
    let ran = quietly(&command.env("LD_PRELOAD", &*LIBRARY));
    assert_eq!(
        ran.stdout,
        "[]\n['first', 'first', 'first']\n['second', 'second', 'second']\n"
    );
    assert_whole(&out);
    assert_eq!(
        owners(&out),
        ["between|between|2", "first|first|3", "second|second|3"]
    );
}

fn what_cupti_cannot_share_is_left_to_the_program_and_named() {
    for (way, gap, kept) in [
        (
            "sampling",
            "while the program samples",
            "after|after|1 before|before|1",
        ),
        ("own layout", "`_v2` functions", "before|before|1"),
    ] {
        let out = Out::new();
        let ran = run(&on_fake_gpu(&out, &[], "fake_own_cupti.py", &[way]));
        assert_eq!(ran.stdout, "0\n", "{}", ran.stderr);
        assert_eq!(owners(&out).join(" "), kept);
        let ledger = out.analysis().ledger(&["partial", "problems"]);
        assert_eq!(ledger[0], true);
        assert_has(&ledger[1].to_string(), gap);
    }
}

fn kernels_under<const N: usize>(out: &Out, ranges: [&str; N]) -> [u64; N] {
    let analysis = out.analysis();
    let find = |path: &str| analysis.find(&Vec::from_iter(path.split('/')));
    ranges.map(|path| find(path).map_or(0, |row| row["kernels"].as_u64().unwrap()))
}

fn proton_torch_profiler_and_inductors_timer_work_as_alone() {
    let expected = alone("beside_torch_profiler.py", &[]);
    assert!(!expected.contains("False"), "{expected}");
    assert_has(&expected, "[(4, True)]");
    for (flags, kernels) in [
        (&[][..], [2, 4, 1, 10, 3]),
        (&["--skip-steps", "1"], [0, 0, 0, 5, 3]),
    ] {
        let out = Out::new();
        let ran = quietly(&profile(
            &out,
            flags,
            python("beside_torch_profiler.py", &[]),
        ));
        assert_eq!(ran.stdout, expected);
        let ranges = ["before", "marked/proton", "cpu only", "kineto", "after"];
        assert_eq!(kernels_under(&out, ranges), kernels);
        assert_eq!(
            out.analysis().ledger(&["dropped", "partial"]),
            json!([0, false])
        );
    }
}

fn protons_sampling_works_and_the_gap_is_named() {
    let out = Out::new();
    let ran = run(&out.profile_script("beside_torch_profiler.py", &["sampling"]));
    assert_eq!(ran.stdout, "[True]\n", "{}", ran.stderr);
    assert_has(&ran.stderr, "while the program samples");
    assert_eq!(kernels_under(&out, ["before", "after"]), [2, 3]);
}

fn a_finalized_cupti_goes_on_or_is_named() {
    let out = Out::of("gpu_finalized.py", &[]);
    assert_eq!(kernels_under(&out, ["aten::neg_"]), [2]);
    assert_whole(&out);

    let out = Out::new();
    let ran = run(&out.profile_script("gpu_finalized.py", &["unseen"]));
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert_has(&ran.stderr, "CUPTI was shut down");
    assert_eq!(
        out.analysis().ledger(&["kernels", "partial"]),
        json!([1, true])
    );
}
