//! Which operators have their integer arguments stored.

/// The work of an ATen operator with one of these in its name depends on such an argument.
const TELLING: [&str; 8] = [
    "batch_norm",
    "convolution",
    "attention",
    "pool",
    "softmax",
    "vector_norm",
    "index_select",
    "embedding_dense",
];
/// These take the dimensions to reduce.
pub const REDUCTIONS: [&str; 14] = [
    "sum", "nansum", "mean", "prod", "amax", "amin", "max", "min", "argmax", "argmin", "any",
    "all", "var", "std",
];

/// Those of ATen's other operators are mostly offsets, which would make each call unlike the last.
/// A library's operator may have a formula of the user's.
pub fn are_kept(operator: &str) -> bool {
    match operator.strip_prefix("aten::") {
        Some(name) => REDUCTIONS.contains(&name) || TELLING.iter().any(|it| name.contains(it)),
        None => operator.contains("::") && !operator.starts_with("c10d::"),
    }
}
