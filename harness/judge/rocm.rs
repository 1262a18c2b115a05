//! The operators that are known not to run on AMD's GPUs.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{SkipCategory, operator_of};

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

/// Names the known cause of a skip. The lists skip nothing by themselves: many of these operators
/// work on some GPUs and releases, and are then judged like any other.
pub fn explain(case: &str, category: SkipCategory) -> SkipCategory {
    use SkipCategory::*;

    let operator = operator_of(case).unwrap_or_default();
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
}
