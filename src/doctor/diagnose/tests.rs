//! Machines that the tests cannot run on, as their facts.

use super::*;
use crate::doctor::facts::{Device, Libraries, Tool};
use crate::record::tracers::Vendor;

const CUPTI: &str = "/venv/libcupti.so.13";

fn healthy(vendor: Vendor) -> Facts {
    let is_amd = vendor == Vendor::Rocm;
    Facts {
        python: Some(Python {
            version: Some("3.12.1".into()),
            has_torch: true,
            torch: Some(Torch {
                version: "2.11.0a0+git1".into(),
                cuda: (!is_amd).then(|| "13.0".into()),
                hip: is_amd.then(|| "7.2.1".into()),
                ..Torch::default()
            }),
            gpus: Some(vec!["Card".into(); 2]),
            loaded: vec![CUPTI.into()],
            libraries: Some(Libraries {
                cupti: Some(CUPTI.into()),
                ..Libraries::default()
            }),
            ..Python::default()
        }),
        devices: vec![Device {
            vendor,
            path: "/dev/gpu",
            accessible: true,
        }],
        rocprofv3: is_amd.then(Tool::default),
        trial: Some(Trial {
            tier: Some("c++".into()),
            operators: 1,
            kernels: vec!["add".into()],
            ..Trial::default()
        }),
        ..Facts::default()
    }
}

fn probed(facts: &mut Facts) -> &mut Python {
    facts.python.as_mut().unwrap()
}

fn tried(facts: &mut Facts) -> &mut Trial {
    facts.trial.as_mut().unwrap()
}

fn blind(facts: &mut Facts) -> &mut Facts {
    probed(facts).gpus = Some(Vec::new());
    facts
}

fn set(facts: &mut Facts, name: &'static str, value: &str) {
    facts.variables.insert(name, value.into());
}

/// Each warning and problem as one line.
fn faults(facts: &Facts) -> Vec<String> {
    let mut checks = checks(facts);
    checks.retain(|check| matches!(check.status, Status::Warning | Status::Problem));
    let line = |check: Check| {
        let cure = check.cure.expect("each has a cure");
        format!(
            "{:?} {}: {} => {cure}",
            check.status, check.name, check.text
        )
    };
    checks.into_iter().map(line).collect()
}

/// A change to a healthy machine, and a pattern for the one fault that it must give.
type Case = (fn(&mut Facts), &'static str);

#[track_caller]
fn assert_each(vendor: Vendor, cases: &[Case]) {
    assert_eq!(faults(&healthy(vendor)), [""; 0]);
    for (damage, pattern) in cases {
        let mut facts = healthy(vendor);
        damage(&mut facts);
        let found = faults(&facts);
        let pattern = regex::Regex::new(pattern).unwrap();
        assert!(
            found.len() == 1 && pattern.is_match(&found[0]),
            "{pattern}: {found:#?}"
        );
    }
}

#[test]
fn each_fault_of_an_nvidia_machine_is_named_with_its_cure() {
    let cases: &[Case] = &[
        (
            |f| probed(f).version = Some("3.9.18".into()),
            "Problem python.*too old.*3.10",
        ),
        (
            |f| probed(f).torch.as_mut().unwrap().version = "2.5.1".into(),
            "Problem torch.*2.6",
        ),
        (
            |f| probed(f).torch.as_mut().unwrap().cuda = None,
            "Warning gpu.*the CPU.*for CUDA",
        ),
        (
            |f| probed(f).torch.as_mut().unwrap().cuda = Some("12.8".into()),
            "CUDA 13.*CUDA 12",
        ),
        (
            |f| set(blind(f), "CUDA_VISIBLE_DEVICES", ""),
            "gpu.*VISIBLE_DEVICES is ``.*unset",
        ),
        (
            |f| probed(blind(f)).gpu_warnings = vec!["too old".into()],
            "too old.*CUDA 13.0",
        ),
        (|f| probed(f).gpus = None, "Problem gpu.*without optrace"),
        (|f| probed(f).libraries = None, "Problem cupti: loading"),
        (
            |f| probed(f).libraries = Some(Libraries::default()),
            "Problem cupti.*OPTRACE_CUPTI",
        ),
        (
            |f| probed(f).loaded.push("/cuda/libcupti.so.2025.1".into()),
            "more than once: /cuda",
        ),
        (
            |f| set(f, "CUDA_INJECTION64_PATH", "/nsys.so"),
            "Warning conflicts.*nsys.so.*unset",
        ),
        (|f| tried(f).operators = 0, "Problem operator.*0 times"),
        (|f| tried(f).partial = true, "Problem operator.*partial"),
        (|f| tried(f).kernels.clear(), "Problem kernel.*no kernel"),
        (
            |f| {
                let twice = ["", "x.db is partial: "]
                    .map(|start| format!("{start}refused. Cure: be root."));
                tried(f).messages = twice.into();
            },
            "Warning profile: refused => be root$",
        ),
        (
            |f| {
                let trouble = Some("no permission. Cure: be root".into());
                f.ncu = Some(Tool {
                    trouble,
                    ..Tool::default()
                });
            },
            "Warning ncu.*no permission => be root",
        ),
        (
            |f| {
                f.demanded = Some(Vendor::Cuda);
                blind(f).devices.clear();
            },
            "Problem gpu.*no driver",
        ),
    ];
    assert_each(Vendor::Cuda, cases);
}

#[test]
fn each_fault_of_an_amd_machine_is_named_with_its_cure() {
    let cases: &[Case] = &[
        (|f| f.rocprofv3 = None, "Problem rocprofv3.*=> install ROCm"),
        (
            |f| blind(f).devices[0].accessible = false,
            "Warning gpu.*/dev/gpu.*render",
        ),
        (
            |f| f.demanded = Some(Vendor::Cuda),
            "Problem gpu.*built for ROCm",
        ),
        (
            |f| set(f, "LD_PRELOAD", "/a.so:libroctx64.so.4"),
            "does not hear",
        ),
        (
            |f| set(f, "HSA_TOOLS_LIB", "roctracer.so"),
            "unset HSA_TOOLS_LIB",
        ),
        (
            |f| f.rocprofv3.as_mut().unwrap().trouble = Some("two ROCms. Cure: one".into()),
            "Warning conflicts: two ROCms => one",
        ),
    ];
    assert_each(Vendor::Rocm, cases);
}

#[test]
fn a_machine_without_a_gpu_has_no_fault() {
    let mut facts = healthy(Vendor::Cuda);
    blind(&mut facts).devices.clear();
    tried(&mut facts).kernels.clear();
    assert_eq!(faults(&facts), [""; 0]);
}
