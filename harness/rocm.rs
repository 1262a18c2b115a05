//! What is different about AMD's GPUs: HIP's own kernels, and the operators that cannot run there.

use std::sync::LazyLock;

use regex::Regex;

use crate::plan::{self, SkipCategory};
use crate::recorded::WorkKind;

static NVIDIA_ONLY: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = "cudnn|^_cslt_|sparse_semi_structured|_(flash|efficient)_attention\
        |^_(scaled_)?(grouped_)?mm(_v2)?$|int[48]pack";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Those that AMD's own coverage test leaves out as crashing.
const CRASHING: [&str; 6] = [
    "_fft_r2c",
    "_fft_c2c",
    "_fft_c2r",
    "multinomial",
    "igamma",
    "igammac",
];

/// HIP does many copies and fills with kernels of its own. rocprofv3 lists those as dispatches,
/// and torch.profiler as copies and fills.
pub fn transfer(kernel: &str) -> Option<WorkKind> {
    match kernel.strip_prefix("__amd_rocclr_")? {
        name if name.starts_with("copy") => Some(WorkKind::Copy),
        name if name.starts_with("fill") => Some(WorkKind::Fill),
        _ => None,
    }
}

/// Names the known cause of a skip. The lists skip nothing by themselves: many of these operators
/// work on some GPUs and releases, and are then judged like any other.
pub fn explain(case: &str, category: SkipCategory) -> SkipCategory {
    use SkipCategory::*;
    let operator = plan::operator(case).unwrap_or_default();
    match category {
        ArgumentBuilderGap | OtherBackend | AlwaysRaises | WorkloadRuntimeError
            if NVIDIA_ONLY.is_match(operator) =>
        {
            NvidiaOnly
        }
        ArgumentBuilderGap | CrashesInTorch | WorkloadRuntimeError
            if CRASHING.contains(&operator.trim_end_matches('_')) =>
        {
            KnownRocmCrash
        }
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::SkipCategory::*;
    use super::*;

    #[test]
    fn only_a_listed_operator_that_cannot_run_gets_a_rocm_category() {
        for (overload, found, told) in [
            ("_cudnn_rnn.out", ArgumentBuilderGap, NvidiaOnly),
            ("_scaled_mm_v2", WorkloadRuntimeError, NvidiaOnly),
            ("_scaled_grouped_mm", OtherBackend, NvidiaOnly),
            ("_weight_int4pack_mm", AlwaysRaises, NvidiaOnly),
            ("igamma_", WorkloadRuntimeError, KnownRocmCrash),
            ("_fft_c2r.out", CrashesInTorch, KnownRocmCrash),
            ("mm", WorkloadRuntimeError, WorkloadRuntimeError),
            ("multinomial", NotRun, NotRun),
            ("_cudnn_rnn", ReferenceIncomplete, ReferenceIncomplete),
        ] {
            let case = format!("torch.ops.aten.{overload}");
            assert_eq!(explain(&case, found), told, "{overload}");
        }
    }

    #[test]
    fn hips_other_kernels_stay_kernels() {
        let kinds = ["copyBufferRect", "fillBufferAligned2D", "initHeap"]
            .map(|name| transfer(&format!("__amd_rocclr_{name}")));
        assert_eq!(kinds, [Some(WorkKind::Copy), Some(WorkKind::Fill), None]);
        assert_eq!(transfer("copy_kernel"), None);
    }
}
