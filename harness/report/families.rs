//! Groups operators by name, for the chart, and so that one recipe can close many gaps.

use std::sync::LazyLock;

use regex::RegexSet;

use crate::model::{Called, CaseResult, Kind, operator_of};

#[derive(Clone, Copy)]
pub struct Family {
    pub name: &'static str,
    /// What its members need.
    pub hint: &'static str,
}

/// (name, pattern, hint). The first match wins.
#[rustfmt::skip]
const FAMILIES: [(&str, &str, &str); 20] = [
    ("vendor libraries", "cudnn|miopen|mkldnn|nnpack|cslt|cufft|fbgemm|(^|_)mps|xla|triton", "that library's device, layout or packed weights"),
    ("quantized", "quant(_|ize|$)|int4|int8|4bit|^q_|qscheme|qparams|_scaled_mm|_scaled_grouped", "quantized inputs with matching scales and zero points"),
    ("sparse", "sparse|coalesce|indices_copy|crow|ccol", "a sparse layout with consistent indices"),
    ("nested", "nested|jagged", "nested tensors with consistent sizes and offsets"),
    ("attention", "attention|transformer", "head sizes, dtypes and masks that a fused kernel supports"),
    ("recurrent", "rnn|lstm|gru", "weights shaped for the gates, in the right number"),
    ("backward", "backward", "the outputs and saved state of a real forward call"),
    ("foreach and fused", "foreach|fused|^_amp_", "lists of equal length, and state tensors"),
    ("convolution", "conv([^e]|$)", "input, weight and window sizes that agree"),
    ("pooling and resampling", "pool|upsample|grid_|_grid$", "output sizes that agree with the input"),
    ("FFT", "fft|stft", "lengths and complex types that the transform accepts"),
    ("linear algebra", "linalg|cholesky|(^|_)lu(_|$)|svd|qr|solve|matmul|matrix|mm_?$|mv_?$|dot$|cross$|inverse|det$", "matrices of the right shape, rank or dtype"),
    ("normalisation", "norm($|_)|softmax", "statistics and weights sized for the channels"),
    ("losses", "loss|cross_entropy|kl_div", "targets in range, shaped for the input"),
    ("indexing", "index|gather|scatter|embedding|segment|masked|take|put_?$", "indices and offsets in range"),
    ("random", "rand|normal|uniform|bernoulli|poisson|multinomial|dropout|exponential|sobol", "parameters in the distribution's range"),
    ("special functions", "special_|gamma|bessel|erf", "values in the function's domain"),
    ("reductions and sorting", "^_?(nan)?(sum|prod|mean|median|std|var|a?max|a?min|all|any|arg|cum|sort|topk|unique|hist|quantile|mode)(_|$|m|s|p|c|o)", "dimensions that exist"),
    ("autograd internals", "dual|primal|tangent|_test_", "a special autograd mode"),
    ("general", "", "see each case's reason"),
];

static PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(FAMILIES.map(|family| family.1)).expect("the patterns are valid")
});

pub fn of(case: &CaseResult) -> Family {
    match case.kind {
        Kind::Aten if Called::by(&case.name).is_some_and(|it| it.namespace != "aten") => Family {
            name: "library",
            hint: "a line of your own in a file for --recipes",
        },
        Kind::Aten => of_operator(operator_of(&case.name).unwrap_or_default()),
        Kind::Structural | Kind::Probe => Family {
            name: "structural",
            hint: "",
        },
        Kind::Scenario | Kind::Program => Family {
            name: "scenarios",
            hint: "",
        },
    }
}

fn of_operator(operator: &str) -> Family {
    let first = PATTERNS.matches(operator).into_iter().next();
    let (name, _, hint) = FAMILIES[first.expect("the last pattern matches every name")];
    Family { name, hint }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_matching_family_wins() {
        for (operator, family) in [
            ("_cudnn_rnn_backward", "vendor libraries"),
            ("_pdist_backward", "backward"),
            ("addmm_", "linear algebra"),
            ("cummax", "reductions and sorting"),
            ("quantile", "reductions and sorting"),
            ("log_normal", "random"),
            ("clamp_min", "general"),
            ("pin_memory", "general"),
        ] {
            assert_eq!(super::of_operator(operator).name, family, "{operator}");
        }
    }
}
