//! Judges the libraries and programs that record the GPU's work, and the conflicts among them.

use std::collections::BTreeSet;

use super::{Check, why};
use crate::doctor::facts::{Facts, Tool};
use crate::record::launcher::AGENT_FILE;
use crate::record::tracers::{Vendor, rocprofv3};

/// These load another tool into the program.
pub const TOOL_VARIABLES: [&str; 4] = [
    "CUDA_INJECTION64_PATH",
    "ROCP_TOOL_LIBRARIES",
    "HSA_TOOLS_LIB",
    "LD_PRELOAD",
];
/// Two copies of one of these do not work in one process.
const SINGLE: [&str; 4] = [
    "libcupti.so",
    "libamdhip64.so",
    "libhsa-runtime64.so",
    "librocprofiler-sdk.so",
];

pub fn checks(facts: &Facts) -> Vec<Check> {
    let mut checks = libraries(facts);
    let conflicts = conflicts(facts);
    if conflicts.is_empty() {
        let is_known = facts.python.iter().any(|python| python.libraries.is_some());
        checks.push(match is_known {
            true => Check::ok("conflicts", "none"),
            false => Check::skipped("conflicts"),
        });
    }
    checks.extend(conflicts);
    checks.extend([rocprofv3(facts), ncu(facts.ncu.as_ref())]);
    checks
}

fn libraries(facts: &Facts) -> Vec<Check> {
    let python = facts.python.as_ref();
    let Some(libraries) = python.and_then(|python| python.libraries.as_ref()) else {
        let mut checks = ["cupti", "roctx", "nvtx"].map(Check::skipped);
        if let Some(python) = python.filter(|python| python.gpus.is_some()) {
            let text = format!("loading CUPTI, ROCTX or NVTX fails: {}", why(python));
            let cure = "take the broken library off LD_LIBRARY_PATH, or unset OPTRACE_CUPTI";
            checks[0] = Check::problem("cupti", &text, cure);
        }
        return checks.into();
    };
    let optional = |name, path: &Option<String>, user| match path {
        Some(path) => Check::ok(name, path),
        None => Check::absent(name, format!("none; only {user} it")),
    };
    let cupti = if libraries.cupti.is_none() && facts.needed() == Some(Vendor::Cuda) {
        Check::problem(
            "cupti",
            "no libcupti can be loaded, so kernels cannot be recorded",
            "install the pip package nvidia-cuda-cupti for torch's CUDA, or set OPTRACE_CUPTI to a libcupti.so",
        )
    } else {
        optional("cupti", &libraries.cupti, "NVIDIA GPUs need")
    };
    vec![
        cupti,
        optional(
            "roctx",
            &libraries.roctx,
            "--emit roctx outside rocprofv3 needs",
        ),
        optional(
            "nvtx",
            &libraries.nvtx,
            "--emit nvtx and NVIDIA's --counters need",
        ),
    ]
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// They are warnings: the trial shows whether one stops a profile.
fn conflicts(facts: &Facts) -> Vec<Check> {
    let mut found = Vec::new();
    let mut add = |text: String, cure: &str| found.push(Check::warning("conflicts", &text, cure));
    for (name, value) in &facts.variables {
        let is_tool = match *name {
            "CUDA_INJECTION64_PATH" => file_name(value) != AGENT_FILE,
            "ROCP_TOOL_LIBRARIES" | "HSA_TOOLS_LIB" => true,
            _ => false,
        };
        if is_tool && !value.is_empty() {
            let text = format!("{name} gives the GPU's tracing to another tool, {value}");
            add(
                text,
                &format!("unset {name}, and run outside other profilers"),
            );
        }
        if *name == "LD_PRELOAD" && value.contains("libroctx64") {
            let text = "LD_PRELOAD puts libroctx64 first, and rocprofv3 does not hear its ranges";
            add(text.to_owned(), "take it out of LD_PRELOAD");
        }
    }

    let python = facts.python.iter();
    let cupti = (python.clone()).find_map(|python| python.libraries.as_ref()?.cupti.as_ref());
    let loaded: BTreeSet<_> = python
        .flat_map(|python| &python.loaded)
        .chain(cupti)
        .collect();
    for library in SINGLE {
        let copies = loaded
            .iter()
            .filter(|path| file_name(path).starts_with(library));
        let copies: Vec<&str> = copies.map(|path| path.as_str()).collect();
        if copies.len() > 1 {
            add(
                format!(
                    "{library} would be loaded more than once: {}",
                    copies.join(" and ")
                ),
                "keep to torch's copy: take the other out of OPTRACE_CUPTI, LD_PRELOAD or LD_LIBRARY_PATH",
            );
        }
    }

    let major = |version: &str| version.split('.').next()?.parse::<u32>().ok();
    let ours = cupti.and_then(|path| major(file_name(path).strip_prefix("libcupti.so.")?));
    let torchs = facts.torch().and_then(|torch| major(torch.cuda.as_ref()?));
    // A toolkit names the file after its year, which says nothing of CUDA's version.
    if let (Some(ours @ ..2000), Some(torchs)) = (ours, torchs)
        && ours != torchs
    {
        add(
            format!("CUPTI is for CUDA {ours}, and torch for CUDA {torchs}"),
            "install the pip package nvidia-cuda-cupti for torch's CUDA, and unset OPTRACE_CUPTI",
        );
    }
    if let Some(clash) = (facts.rocprofv3.as_ref()).and_then(|tool| tool.trouble.clone()) {
        add(clash, "use a torch that was built against this ROCm");
    }
    found
}

fn rocprofv3(facts: &Facts) -> Check {
    match &facts.rocprofv3 {
        Some(tool) => Check::ok("rocprofv3", format!("{}, {}", tool.path, tool.version)),
        None if facts.needed() == Some(Vendor::Rocm) => {
            Check::problem("rocprofv3", rocprofv3::MISSING, "install it")
        }
        None => Check::absent("rocprofv3", "none; only AMD GPUs need it"),
    }
}

fn ncu(tool: Option<&Tool>) -> Check {
    match tool {
        None => Check::absent("ncu", "none; only NVIDIA's --counters need it"),
        Some(Tool {
            trouble: Some(trouble),
            ..
        }) => Check::warning(
            "ncu",
            &format!("--counters will not work: {trouble}"),
            "see that `ncu --query-metrics` works",
        ),
        Some(tool) => Check::ok("ncu", format!("{}, {}", tool.path, tool.version)),
    }
}
