//! `optrace profile` under the stand-in rocprofv3.

mod endings;

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use duct::Expression;
use serde_json::{Value, json};

use super::recorded::{after, databases, profile, python, query};
use crate::support::{Analysis, Out, Ran, assert_has, rows, run};
use crate::{fake_rocm, tests};

pub fn all() -> Vec<libtest_mimic::Trial> {
    let mut all = tests![Nothing:
        kernels_are_under_their_layers_forward_and_backward,
        each_kernel_is_under_the_very_range_that_launched_it,
        a_window_keeps_only_its_own_kernels,
        a_range_that_outlasts_the_window_gets_no_later_kernel,
        dataloader_workers_need_no_output,
        a_program_without_torch_gets_a_database,
        a_rocm_torch_is_recognised_and_its_clash_named,
        what_rocm_cannot_do_is_refused,
    ];
    all.extend(endings::all());
    all
}

const KERNELS: &str = "aten::addmm=_Z7forwardPf/2000,aten::mm=_Z8backwardPf,aten::neg=neg";

pub fn on_rocm(out: &Out, flags: &[&str], script: &str, arguments: &[&str]) -> Expression {
    let flags = [&["--gpu", "rocm"], flags].concat();
    fake_rocm::on_path(&profile(out, &flags, python(script, arguments)))
}

/// Runs it with kernels in `addmm`, `mm` and `neg`.
pub fn with_kernels(command: &Expression) -> Ran {
    run(&command.env("FAKE_ROCM_KERNELS", KERNELS))
}

#[track_caller]
pub fn assert_quiet(ran: &Ran) {
    assert!(
        ran.status == 0 && !ran.stderr.contains("optrace: "),
        "{ran:#?}"
    );
}

pub fn layer<'a>(analysis: &'a Analysis, name: &str) -> &'a Value {
    let mut layers = analysis.0["layers"].as_array().unwrap().iter();
    let found = layers.find(|row| row["layer"].as_str().unwrap().ends_with(name));
    found.unwrap_or_else(|| panic!("{:#}", analysis.0["layers"]))
}

fn kernels_are_under_their_layers_forward_and_backward() {
    for version in ["6.4", "10.0"] {
        let (out, home) = (Out::new(), Out::new());
        let command = on_rocm(&out, &["--shapes"], "train.py", &["cpu"]).dir(home.path());
        assert_quiet(&with_kernels(
            &command.env("FAKE_ROCM", version).env("A_SECRET", "hunter2"),
        ));
        let analysis = out.analysis();
        assert_eq!(
            analysis.ledger(&["processes", "kernels", "attributed", "partial", "warnings"]),
            json!([1, 5, 5, false, []])
        );
        let linear = layer(&analysis, "linear");
        assert_eq!(
            [&linear["forward"]["gpu_ns"], &linear["backward"]["gpu_ns"]],
            [4000, 2000]
        );
        let largest = &analysis.0["shapes"][0];
        assert_eq!(largest["name"], "aten::addmm");
        assert_has(largest["shapes"].as_str().unwrap(), "8");

        // AMD's views show a kernel only if all that it refers to is there.
        let database = out.database();
        assert_eq!(
            rows(
                &database,
                "SELECT name, count(*) FROM kernels GROUP BY name"
            ),
            ["backward(float*)|2", "forward(float*)|2", "neg|1"]
        );
        assert_eq!(rows(&database, "PRAGMA foreign_key_check"), [""; 0]);
        assert_eq!(
            rows(
                &database,
                "SELECT name, product_name FROM rocpd_info_agent WHERE type = 'GPU'"
            ),
            ["gfx942|AMD Instinct stand-in"]
        );
        let tracer = "SELECT value FROM rocpd_metadata WHERE tag = 'optrace.tracer'";
        let tracer = rows(&database, tracer).join("\n");
        assert!(
            tracer.contains("bin/rocprofv3") && tracer.contains("stand-in"),
            "{tracer}"
        );
        let stored = fs::read(&out.files()[0]).unwrap();
        assert!(!String::from_utf8_lossy(&stored).contains("hunter2"));
        assert_eq!(home.files(), [""; 0].map(std::path::PathBuf::from));
    }
}

fn each_kernel_is_under_the_very_range_that_launched_it() {
    for (version, flags) in [("6.4", &[][..]), ("7.2", &[]), ("7.2", &["--api-calls"])] {
        let out = Out::new();
        let command = on_rocm(&out, flags, "rocm_work.py", &[]).env("FAKE_ROCM", version);
        assert_quiet(&with_kernels(&command));
        let (analysis, database) = (out.analysis(), out.database());
        let own = |path: &[&str]| -> Vec<&str> {
            let kernels = analysis.at(path)["own_kernels"].as_array().unwrap().iter();
            kernels
                .map(|kernel| kernel["name"].as_str().unwrap())
                .collect()
        };
        assert_eq!(own(&["outer"]), ["after_inner", "in_own_range"]);
        assert_eq!(own(&["left"]), [""; 0]);
        assert_eq!(analysis.at(&["outer", "inner"])["copies"], 1);

        // The three ranges have one text, and each must have its own kernel.
        let owner = match flags {
            [] => "k.stack_id",
            _ => "(SELECT parent_stack_id FROM regions WHERE stack_id = k.stack_id)",
        };
        let sql = format!(
            "SELECT k.name, (SELECT count(*) FROM regions o WHERE o.extdata ->> 'message' = r.extdata ->> 'message' AND o.start <= r.start) \
             FROM kernels k JOIN regions r ON r.stack_id = {owner} WHERE k.name LIKE 'same%' ORDER BY 1"
        );
        assert_eq!(rows(&database, &sql), ["same_1|1", "same_2|2", "same_3|3"]);

        assert_eq!(
            analysis.ledger(&["kernels", "unattributed_by_reason", "partial"]),
            json!([10, {"outside_any_range": 2, "no_launch_record": 0}, false])
        );
        assert_eq!(
            analysis.0["ledger"]["api_calls"],
            if flags.is_empty() { 1 } else { 12 }
        );
        let waits = "SELECT r.extdata ->> 'message' LIKE 'outer/inner:#%' FROM regions c \
            JOIN regions r ON r.stack_id = c.parent_stack_id WHERE c.name = 'hipStreamSynchronize'";
        assert_eq!(rows(&database, waits), ["1"]);
    }
}

fn a_window_keeps_only_its_own_kernels() {
    let out = Out::new();
    let flags = ["--skip-steps", "1", "--steps", "1"];
    assert_quiet(&with_kernels(&on_rocm(&out, &flags, "rocm_steps.py", &[])));
    let analysis = out.analysis();
    let names = rows(&out.database(), "SELECT name FROM kernels ORDER BY start");
    assert_eq!(names, ["inside_1", "between_1"]);
    assert_eq!(
        analysis.ledger(&["attributed", "partial"]),
        json!([1, false])
    );
}

/// Each kernel's name, and the frames of its range.
pub fn owners(out: &Out) -> Vec<String> {
    let sql = "SELECT k.name, coalesce(substr(text, 1, instr(text, ':#') - 1), '') FROM kernels k LEFT JOIN \
        (SELECT stack_id, json_extract(extdata, '$.message') AS text FROM regions) USING (stack_id) ORDER BY k.start";
    rows(&out.database(), sql)
}

fn a_range_that_outlasts_the_window_gets_no_later_kernel() {
    let window = ["--skip-steps", "1", "--steps", "2"];
    let filter = ["--counters", "SQ_WAVES", "--counters-in", "epoch"];
    let all = [
        "inside_1|work",
        "between_1|",
        "inside_2|epoch/work",
        "between_2|epoch",
    ];
    for (version, flags, expected) in [
        ("6.4", &[][..], &all[..]),
        ("7.2", &[], &all),
        ("7.0", &filter, &all[2..]),
    ] {
        let out = Out::new();
        let command = on_rocm(&out, &[&window, flags].concat(), "rocm_epochs.py", &[]);
        assert_quiet(&with_kernels(&command.env("FAKE_ROCM", version)));
        assert_eq!(owners(&out), expected, "{version}");
        assert_eq!(out.analysis().0["ledger"]["partial"], false);
    }
}

fn dataloader_workers_need_no_output() {
    let out = Out::new();
    assert_quiet(&with_kernels(&on_rocm(
        &out,
        &[],
        "rocm_steps.py",
        &["workers"],
    )));
    assert_eq!(
        out.analysis().ledger(&["processes", "kernels", "partial"]),
        json!([2, 6, false])
    );
    assert_has(
        &out.analysis().0["ledger"]["warnings"].to_string(),
        "this DataLoader worker",
    );
}

fn a_program_without_torch_gets_a_database() {
    let out = Out::new();
    let ran = run(&on_rocm(&out, &[], "hip_only.py", &[]));
    assert_has(&ran.stderr, "has kernels but no operators");
    assert_eq!(
        query(&databases(&out)[0], "SELECT sum(duration) FROM kernels"),
        ["4000"]
    );
    assert_eq!(
        out.analysis().ledger(&["unattributed", "partial"]),
        json!([2, false])
    );
}

/// An environment whose torch is only the files that tell what it is. Its Python is `true`.
fn environment(hip: &str, library: &str) -> Out {
    let home = Out::new();
    let torch = home.path().join("lib/python3.12/site-packages/torch");
    fs::create_dir_all(torch.join("lib")).unwrap();
    fs::create_dir(home.path().join("bin")).unwrap();
    fs::write(
        torch.join("version.py"),
        format!("cuda = None\nhip: Optional[str] = {hip}\n"),
    )
    .unwrap();
    fs::write(torch.join("lib").join(library), "").unwrap();
    symlink("/bin/true", home.path().join("bin/python")).unwrap();
    home
}

fn a_rocm_torch_is_recognised_and_its_clash_named() {
    for (hip, library, is_traced, clash) in [
        ("None", "libc10.so", false, None),
        ("'7.2.1'", "libamdhip64.so", true, None),
        (
            "'6.4.1'",
            "libamdhip64.so",
            true,
            Some("its own ROCm libraries (HIP 6.4.1)"),
        ),
        (
            "'7.2.1'",
            "librocprofiler-sdk.so.1",
            true,
            Some("its own rocprofiler-sdk"),
        ),
    ] {
        let home = environment(hip, library);
        let bin = home.path().join("bin");
        let path = format!(
            "{}:{}/bin:/usr/bin:/bin",
            bin.display(),
            fake_rocm::root().display()
        );
        fs::write(bin.join("launch"), "#!/usr/bin/env python\n").unwrap();
        fs::set_permissions(bin.join("launch"), fs::Permissions::from_mode(0o755)).unwrap();
        for (command, flags) in [
            ("python", &[][..]),
            ("launch", &[]),
            ("true", &[]),
            ("python", &["--gpu", "cuda"]),
        ] {
            let (out, log) = (Out::new(), home.path().join("log"));
            let _ = fs::remove_file(&log);
            let command = profile(&out, flags, vec![command.into()]);
            let ran = run(&command.env("PATH", &path).env("FAKE_ROCM_LOG", &log));
            assert_eq!(
                (ran.status, log.exists()),
                (0, is_traced && flags.is_empty()),
                "{ran:#?}"
            );
            match clash.filter(|_| flags.is_empty()) {
                Some(clash) => assert_has(&ran.stderr, clash),
                None => assert!(!ran.stderr.contains("bundles"), "{ran:#?}"),
            }
        }
    }

    // The operators are still worth having without rocprofv3.
    let (out, home) = (Out::new(), environment("'7.2.1'", "libc10.so"));
    let path = format!("{}/bin:/usr/bin:/bin", home.path().display());
    let command = profile(&out, &[], after(&["env"], python("one_operator.py", &[])));
    let ran = run(&command.env("PATH", path));
    assert_eq!(ran.status, 0);
    assert_has(
        &ran.stderr,
        "GPU kernels are not recorded: rocprofv3 is not on PATH",
    );
    assert_eq!(
        out.analysis().ledger(&["processes", "partial"]),
        json!([1, true])
    );
}

fn what_rocm_cannot_do_is_refused() {
    let refused = |command: Expression, message| {
        let ran = run(&command);
        assert_eq!(ran.status, 1, "{ran:#?}");
        assert_has(&ran.stderr, message);
    };
    let out = Out::new();
    let with = |flags: &[&str]| on_rocm(&out, flags, "hip_only.py", &[]);
    for flags in [&["--standby"][..], &["--every", "9"]] {
        refused(with(flags), "--standby and --every do not work on ROCm");
    }
    refused(
        with(&["--allocations"]).env("FAKE_ROCM", "6.4"),
        "--allocations needs ROCm 7",
    );
    refused(with(&["--emit", "nvtx"]), "--emit nvtx does not work");
    refused(
        with(&[]).env("ROCP_TOOL_LIBRARIES", "x"),
        "already runs under one",
    );
    let bare = profile(&out, &["--gpu", "rocm"], vec!["true".into()]);
    refused(bare.env("PATH", "/nowhere"), "rocprofv3 is not on PATH");
    assert_eq!(out.files().len(), 0);

    let missing = profile(&out, &["--gpu", "rocm"], vec!["no-such-program".into()]);
    assert_eq!(run(&fake_rocm::on_path(&missing)).status, 127);
}
