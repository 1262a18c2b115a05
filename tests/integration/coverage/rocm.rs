//! `--device rocm`, without the card: on NVIDIA's recordings recast in ROCm's forms, and on real
//! traces of AMD's GPUs.

use std::fs;

use serde_json::{Value, json};

use crate::coverage::damage::{LINEAR, kernel_events};
use crate::coverage::gates::lose_reference_events;
use crate::coverage::harness::harness;
use crate::coverage::recording::{Judged, Recording};
use crate::fake_rocm;
use crate::support::{COVERAGE, OPTRACE, Out, PYTHON, assert_has, project, rows, run, shared_data};
use crate::tests;

pub fn all() -> Vec<libtest_mimic::Trial> {
    [
        tests![Nothing:
            the_recast_recording_has_the_same_verdicts,
            a_kernel_lost_or_renamed_fails,
            hips_kernels_must_match_the_copies_and_fills,
            a_kernel_without_a_launch_record_is_still_demanded,
            names_that_torch_profiler_left_mangled_match,
            a_baseline_has_a_section_for_rocm,
            a_stand_in_never_ships,
            a_whole_run_goes_through_the_stand_in,
            a_failure_of_rocprofv3_fails_the_run,
            without_rocprofv3_the_status_is_3,
        ],
        tests![SharedData:
            real_traces_of_torch_profiler_are_judged,
            a_real_trace_with_463_orphans_never_passes,
            real_kernel_names_match_in_every_spelling,
        ],
    ]
    .into_iter()
    .flatten()
    .collect()
}

const GATHER: &str = "torch.distributed.all_gather";
const COPY_KERNEL: u32 = 1_000_001;
const FILL_KERNEL: u32 = 1_000_002;

/// Symbols end in `.kd`, display names take each of rocprofv3's forms, HIP's kernels do the fills
/// and the copies within the device, and torch.profiler has HIP's calls.
fn recast(recording: Recording) -> Recording {
    recording.edit_plan(|plan| plan["device"] = json!("rocm"));
    recording.attempts().for_each(|it| recast_attempt(&it));
    recording.into_a_full_sweep()
}

fn recast_attempt(recording: &Recording) {
    recording.edit_log("reference.jsonl", |entry| {
        let events = entry["events"].as_array_mut().into_iter().flatten();
        for call in events.filter(|event| event["kind"] == "runtime") {
            call["name"] = json!(match call["name"].as_str().unwrap() {
                "cuLaunchKernel" => "hipModuleLaunchKernel".to_owned(),
                "cudaLaunchKernelExC" => "hipExtModuleLaunchKernel".to_owned(),
                name => name.replace("cuda", "hip"),
            });
        }
    });
    recording.execute(&format!(
        "UPDATE rocpd_info_kernel_symbol$ SET kernel_name = kernel_name || '.kd', display_name = CASE id % 3 \
            WHEN 0 THEN kernel_name || '.kd' WHEN 1 THEN display_name || ' [clone .kd]' ELSE display_name END; \
         INSERT INTO rocpd_info_kernel_symbol$ (id, nid, pid, code_object_id, kernel_name, display_name) \
            SELECT column1, nid, pid, code_object_id, column2 || '.kd', column2 \
            FROM (VALUES ({COPY_KERNEL}, '__amd_rocclr_copyBuffer'), ({FILL_KERNEL}, '__amd_rocclr_fillBufferAligned')), \
                (SELECT * FROM rocpd_info_kernel_symbol LIMIT 1); \
         CREATE TEMP TABLE moved AS SELECT c.*, iif(string = 'MEMORY_FILL', {FILL_KERNEL}, {COPY_KERNEL}) AS kernel \
            FROM rocpd_memory_copy c JOIN rocpd_string s ON s.id = c.name_id \
            WHERE string IN ('MEMORY_FILL', 'MEMORY_COPY_DEVICE_TO_DEVICE'); \
         INSERT INTO rocpd_kernel_dispatch$ (nid, pid, tid, agent_id, kernel_id, dispatch_id, queue_id, stream_id, start, end, \
                workgroup_size_x, workgroup_size_y, workgroup_size_z, grid_size_x, grid_size_y, grid_size_z, region_name_id, event_id) \
            SELECT m.nid, m.pid, m.tid, k.agent_id, kernel, 1000000 + m.id, k.queue_id, k.stream_id, m.start, m.end, \
                1, 1, 1, 1, 1, 1, k.region_name_id, m.event_id FROM moved m, (SELECT * FROM rocpd_kernel_dispatch LIMIT 1) k; \
         DELETE FROM rocpd_memory_copy$ WHERE id IN (SELECT id FROM moved)"
));
}

fn the_recast_recording_has_the_same_verdicts() {
    let recording = recast(Recording::whole());
    for kernel in [COPY_KERNEL, FILL_KERNEL] {
        let sql = format!("SELECT id FROM kernels WHERE kernel_id = {kernel}");
        assert!(
            recording
                .attempts()
                .any(|it| !rows(&it.database(), &sql).is_empty())
        );
    }
    let (judged, original) = (recording.judge(&[]), Recording::whole().judge(&[]));
    assert_eq!(
        (judged.status, judged.gates()),
        (0, vec![]),
        "{}",
        judged.text
    );
    assert_eq!(judged.cases("PASS"), original.cases("PASS"));
    assert_has(
        &judged.text,
        "unchecked which operator captured a graph's kernel",
    );

    // None of this leniency reaches NVIDIA.
    recording.edit_plan(|plan| plan["device"] = json!("cuda"));
    assert!(recording.judge(&[]).names("FAIL").len() > 100);
}

/// `change` is SQL that a `WHERE` for the operator's kernels can follow.
fn damage(recording: &Recording, case: &str, operator: &str, change: &str) {
    let events = kernel_events(&recording.range(case, operator));
    recording.execute(&format!("{change} WHERE event_id IN {events}"));
}

const LOSE: &str = "DELETE FROM rocpd_kernel_dispatch$";

fn turn_into(kernel: impl std::fmt::Display) -> String {
    format!("UPDATE rocpd_kernel_dispatch$ SET kernel_id = {kernel}")
}

fn a_kernel_lost_or_renamed_fails() {
    for change in [
        LOSE,
        &turn_into("(SELECT min(id) FROM kernel_symbols)"),
        &turn_into(COPY_KERNEL),
    ] {
        let recording = recast(Recording::around(LINEAR));
        damage(&recording, LINEAR, "aten::addmm", change);
        let judged = recording.judge(&[]);
        judged.assert_fails_only(LINEAR, "-          * kernel ");
        assert_has(&judged.text, "--device rocm --exact");
    }
}

fn hips_kernels_must_match_the_copies_and_fills() {
    for change in [LOSE, &turn_into(FILL_KERNEL)] {
        let recording = recast(Recording::around(GATHER));
        damage(&recording, GATHER, "aten::copy_", change);
        recording.judge(&[]).assert_fails_only(GATHER, "* copy");
    }
    let recording = recast(Recording::around(GATHER));
    recording.duplicate(
        "rocpd_kernel_dispatch",
        recording.range(GATHER, "aten::copy_").id,
    );
    recording.judge(&[]).assert_fails_only(GATHER, "* copy");

    // Under rocprofiler-sdk, torch.profiler may list them as kernels too.
    let recording = recast(Recording::around(GATHER));
    recording.edit_log("reference.jsonl", |entry| {
        for event in entry["events"].as_array_mut().into_iter().flatten() {
            if event["name"] == "Memcpy DtoD (Device -> Device)" {
                event["name"] = json!("__amd_rocclr_copyBuffer.kd");
            }
        }
    });
    assert_eq!(recording.judge(&[]).status, 0);
}

fn a_kernel_without_a_launch_record_is_still_demanded() {
    let recording = recast(Recording::around(LINEAR));
    lose_reference_events(&recording, Some(LINEAR), &["runtime"]);
    assert_eq!(recording.judge(&[]).case(LINEAR)["status"], "PASS");

    recording.edit_log("reference.jsonl", |entry| {
        if entry["case"] == LINEAR {
            let events = entry["events"].as_array_mut().unwrap();
            events
                .iter_mut()
                .for_each(|event| event["linked"] = json!(0));
        }
    });
    let judged = recording.judge(&[]);
    assert_eq!(judged.case(LINEAR)["skip_category"], "reference_incomplete");
    damage(&recording, LINEAR, "aten::addmm", LOSE);
    recording
        .judge(&[])
        .assert_fails_only(LINEAR, "saw without a launch record");
}

fn names_that_torch_profiler_left_mangled_match() {
    let relu = "nn.Module.ReLU.__call__";
    let recording = Recording::around(relu);
    let sql = "SELECT display_name, kernel_name FROM kernel_symbols";
    let symbols = rows(&recording.database(), sql);
    let symbols: Vec<_> = (symbols.iter().filter_map(|row| row.rsplit_once('|'))).collect();
    let mangled = std::cell::Cell::new(0);
    let edit = |change: &dyn Fn(&mut Value)| {
        recording.edit_log("reference.jsonl", |entry| {
            if entry["case"] == relu {
                entry["events"]
                    .as_array_mut()
                    .unwrap()
                    .iter_mut()
                    .for_each(change);
            }
        });
    };
    edit(&|event| {
        if let Some((_, symbol)) = symbols.iter().find(|(name, _)| event["name"] == *name) {
            event["name"] = json!(symbol);
            mangled.set(mangled.get() + usize::from(symbol.starts_with("_Z")));
        }
    });
    assert!(mangled.get() > 0);
    assert_eq!(recording.judge(&[]).case(relu)["status"], "PASS");

    lose_reference_events(&recording, Some(relu), &["runtime"]);
    edit(&|event| event["linked"] = json!(0));
    let judged = recording.judge(&[]);
    assert_eq!(judged.case(relu)["skip_category"], "reference_incomplete");
}

fn a_baseline_has_a_section_for_rocm() {
    let recording = recast(Recording::around(LINEAR));
    let file = recording.path("baseline.toml");
    fs::copy(project("golden/baseline-cuda.toml"), &file).unwrap();
    assert_eq!(
        recording.judge(&["--baseline", &file]).gates(),
        ["baseline_key"]
    );
    assert_eq!(recording.judge(&["--baseline", &file, "--bless"]).status, 0);
    assert_has(&fs::read_to_string(&file).unwrap(), "[rocm.\"2.11.0\"]");
}

fn a_stand_in_never_ships() {
    for sign in [
        "UPDATE rocpd_metadata$ SET value = 'rocprofv3 (git_revision: stand-in)' WHERE tag = 'optrace.tracer'",
        "UPDATE rocpd_info_agent$ SET product_name = 'AMD Instinct stand-in' WHERE type = 'GPU'",
    ] {
        let recording = recast(Recording::around(LINEAR));
        recording.execute(sign);
        let judged = recording.judge(&[]);
        assert_eq!((judged.status, judged.release()), (0, "inconclusive"));
        assert_has(&judged.text, "warning   the GPU's tracer was a stand-in");

        let (report, baseline) = (recording.path("report.json"), recording.path("new.toml"));
        fs::write(&report, judged.report.to_string()).unwrap();
        let flags = ["--baseline", &baseline, "--bless", "--merge", &report];
        let merged = run(&duct::cmd(COVERAGE, flags));
        assert_eq!(merged.status, 4);
        assert_has(
            &merged.stderr,
            "was not blessed: the GPU's tracer was a stand-in",
        );
    }
}

const SITE: &str = "tests/integration/coverage/rocm_site";

/// The real harness and the real optrace, with a torch that claims an AMD GPU.
fn on_a_pretended_gpu(flags: &[&str], variables: &[(&str, &str)]) -> Judged {
    let temporary = Out::new();
    Judged::of(|report| {
        let own = [
            "--device",
            "auto",
            "--report-json",
            report.to_str().unwrap(),
        ];
        let command = variables.iter().fold(
            harness(&[&own, flags].concat()),
            |command, (name, value)| command.env(name, value),
        );
        fake_rocm::on_path(&command)
            .env(
                "FAKE_ROCM_KERNELS",
                "aten::mul=_Z3mulILm2EEvPf,aten::add=add_kernel,aten::copy_=@copy",
            )
            .env("PYTHONPATH", project(SITE))
            .env("TMPDIR", temporary.path())
    })
}

fn a_whole_run_goes_through_the_stand_in() {
    for release in ["7.2", "6.4"] {
        let judged = on_a_pretended_gpu(&["torch.autograd."], &[("FAKE_ROCM", release)]);
        assert_eq!(
            (judged.status, judged.names("PASS").len()),
            (0, 7),
            "{}",
            judged.text
        );
        let (report, jacobian) = (
            &judged.report,
            judged.case("torch.autograd.functional.jacobian"),
        );
        assert_eq!(
            json!([report["device"], report["stand_in"]]),
            json!(["rocm", true])
        );
        assert!(
            jacobian["kernels"] != 0 && jacobian["copies"] != 0,
            "{jacobian}"
        );
        assert_has(
            report["release"]["reason"].as_str().unwrap(),
            "the GPU's tracer was a stand-in",
        );
        assert_has(&judged.text, "optrace profile --gpu rocm -o");
    }
}

fn a_failure_of_rocprofv3_fails_the_run() {
    // No recipes are stored for ROCm, so its arguments are checked first.
    let case = "torch.ops.aten.mul.Tensor";
    let judged = on_a_pretended_gpu(&["--exact", case], &[("FAKE_ROCM_FAULT", "partial-rows")]);
    assert_eq!(
        (judged.status, judged.names("FAIL")),
        (1, vec![case]),
        "{}",
        judged.text
    );
    assert_has(&judged.text, "the GPU work differs");
    assert_eq!(judged.gates(), ["probe", "no_failures"]);
}

fn without_rocprofv3_the_status_is_3() {
    let empty = Out::new();
    let command = harness(&["--device", "rocm"])
        .env("PATH", empty.path())
        .env("ROCM_PATH", empty.path());
    let ran = run(&command.env("PYTHONPATH", project(SITE)));
    assert_eq!(ran.status, 3, "{ran:#?}");
    assert_has(&ran.stderr, "rocprofv3 is not");
}

const REAL: &str = "scenario.real";

/// The recast recording, and a process more whose one case is made of a real trace.
struct Real(Recording);

impl Real {
    fn of(trace: &str) -> Self {
        let (recording, made) = (recast(Recording::around(LINEAR)), Out::new());
        let (script, trace) = (
            project("tests/integration/coverage/amd_case.py"),
            shared_data().join(trace),
        );
        let ran = run(&duct::cmd!(&*PYTHON, script, trace, REAL, made.path()));
        assert_eq!(ran.status, 0, "{ran:#?}");
        let logged = fs::read(made.path().join("entry.json")).unwrap();
        fs::remove_file(made.path().join("entry.json")).unwrap();
        recording.append("reference.jsonl", &serde_json::from_slice(&logged).unwrap());
        recording.edit_plan(|plan| plan["cases"] = json!([]));
        recording.add_case("scenario", &json!({"case": REAL, "done": true}));
        // The probe's database makes way, so that `execute` reaches the new one.
        fs::rename(recording.file(), recording.profile().join("probe.db")).unwrap();
        let ran = run(&duct::cmd!(
            OPTRACE,
            "export",
            made.path(),
            "--format",
            "rocpd",
            "-o",
            recording.file()
        ));
        assert_eq!(ran.status, 0, "{ran:#?}");
        Self(recording)
    }

    fn case(&self) -> Value {
        self.0.judge(&[]).case(REAL).clone()
    }

    /// Takes out the first or last dispatch, and demands a failure.
    #[track_caller]
    fn fails_without(&self, end: &str, reason: &str) {
        self.0.execute(&format!(
            "{LOSE} WHERE start = (SELECT {end}(start) FROM kernels)"
        ));
        self.0.judge(&[]).assert_fails_only(REAL, reason);
    }
}

fn real_traces_of_torch_profiler_are_judged() {
    for (trace, kernels, copies) in [
        ("mi250_train_rocm62", 6, 2),
        ("mi300x_bert_small", 60, 1),
        ("mi300x_compile_triton", 12, 0),
    ] {
        let real = Real::of(&format!("torch_profiler/{trace}.json.gz"));
        let case = real.case();
        assert_eq!(
            json!([case["status"], case["kernels"], case["copies"]]),
            json!(["PASS", kernels, copies]),
            "{trace}: {}",
            case["reason"]
        );
        real.fails_without("min", "the GPU work differs");
    }
}

fn a_real_trace_with_463_orphans_never_passes() {
    let real = Real::of("torch_profiler/mi300x_qwen.json.gz");
    let case = real.case();
    assert_eq!(
        json!([case["skip_category"], case["kernels"]]),
        json!(["reference_incomplete", 1516 - 463]),
        "{}",
        case["reason"]
    );
    real.fails_without("min", "saw without a launch record");
    real.fails_without("max", "the GPU work differs");
}

fn real_kernel_names_match_in_every_spelling() {
    let real = Real::of("json/mi350_pytorch_train_results.json.gz");
    let case = real.case();
    assert_eq!(case["status"], "PASS", "{}", case["reason"]);
    assert!(case["kernels"].as_u64().unwrap() > 390);
    real.fails_without("max", "the GPU work differs");
}
