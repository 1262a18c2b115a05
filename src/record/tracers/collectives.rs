//! The kernels that wait for another GPU. A tool that runs one alone, or replays it, waits for ever.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

/// Parts of such kernels' names. The libraries are NCCL and RCCL, NVSHMEM and rocSHMEM, MSCCL,
/// torch's symmetric memory, DeepEP, and the all-reduces of the inference servers.
const KERNEL_WORDS: &str = "nccl|rccl|msccl|nvshmem|rocshmem|c10d|multimem|deep_ep|userbuffers|\
    cross_device|[Aa]ll_?[Rr]educe|[Aa]ll_?[Gg]ather|[Rr]educe_?[Ss]catter|[Aa]ll_?(2|[Tt]o)_?[Aa]ll";
/// Parts of the names of operators that launch such kernels, whatever those are called.
const OPERATOR_WORDS: [&str; 11] = [
    "c10d::",
    "c10d_functional::",
    "c10d_functional_autograd::",
    "symm_mem::",
    "custom_ar::",
    "record_param_comms",
    "::all_reduce",
    "::allreduce",
    "::all_gather",
    "::reduce_scatter",
    "::all_to_all",
];

/// Inductor names a kernel that only computes after the operators around it.
const INDUCTORS: &str = "triton_(poi|red|per|tem|for)_";

/// A regular expression for such a kernel's name, from its start. It reads only the beginning, as
/// `std::regex` overflows its stack on a long name.
pub fn kernel_pattern() -> String {
    format!("(?!{INDUCTORS}).{{0,200}}({KERNEL_WORDS})")
}

/// A regular expression for the whole marker of a range inside such an operator.
pub fn marker_pattern() -> String {
    format!(".*({}).*", OPERATOR_WORDS.join("|"))
}

pub fn is_operator(name: &str) -> bool {
    OPERATOR_WORDS.iter().any(|word| name.contains(word))
}

/// `a (2), b (1)`, from each name's count.
pub fn list(counts: &BTreeMap<String, u64>) -> String {
    let each = counts.iter().map(|(name, n)| format!("{name} ({n})"));
    each.collect::<Vec<_>>().join(", ")
}

/// Whether [`kernel_pattern`] matches `name`.
pub fn is_kernel(name: &str) -> bool {
    static PATTERNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [INDUCTORS.to_owned(), format!(".{{0,200}}({KERNEL_WORDS})")]
            .map(|pattern| Regex::new(&format!("^{pattern}")).expect("a valid pattern"))
    });
    let [inductors, words] = &*PATTERNS;
    words.is_match(name) && !inductors.is_match(name)
}
