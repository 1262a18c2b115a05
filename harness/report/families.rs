//! Groups the operators that got no arguments, by name, so that one fix can serve a family.

pub struct Family {
    pub name: &'static str,
    /// Pieces of an operator's name, any of which puts it here.
    pieces: &'static str,
    /// What its members need.
    pub hint: &'static str,
}

const fn family(name: &'static str, pieces: &'static str, hint: &'static str) -> Family {
    Family { name, pieces, hint }
}

/// The first match wins.
static FAMILIES: [Family; 15] = [
    family(
        "vendor libraries",
        "cudnn miopen mkldnn nnpack cslt cufft fbgemm _mps xla",
        "that library's device, layout or packed weights",
    ),
    family(
        "quantized",
        "quant int4 int8 4bit q_per _scaled_mm _scaled_grouped",
        "quantized inputs with matching scales and zero points",
    ),
    family(
        "sparse",
        "sparse coalesce _indices_copy crow ccol",
        "a sparse layout with consistent indices",
    ),
    family(
        "nested",
        "nested jagged",
        "nested tensors with consistent sizes and offsets",
    ),
    family(
        "attention",
        "attention transformer",
        "head sizes, dtypes and masks that a fused kernel supports",
    ),
    family(
        "recurrent",
        "rnn lstm gru",
        "weights shaped for the gates, in the right number",
    ),
    family(
        "backward",
        "backward",
        "the outputs and saved state of a real forward call",
    ),
    family(
        "convolution",
        "conv",
        "input, weight and window sizes that agree",
    ),
    family(
        "pooling and resampling",
        "pool upsample grid",
        "output sizes that agree with the input",
    ),
    family(
        "normalisation",
        "norm",
        "statistics and weights sized for the channels",
    ),
    family(
        "linear algebra",
        "linalg cholesky lu_ svd mm cross",
        "matrices of the right shape, rank or dtype",
    ),
    family(
        "foreach and fused",
        "foreach fused amp_",
        "lists of equal length, and state tensors",
    ),
    family(
        "indexing",
        "index gather scatter embedding segment",
        "indices and offsets in range",
    ),
    family(
        "autograd internals",
        "dual primal tangent _test_",
        "a special autograd mode",
    ),
    family("general", "", "see each case's reason"),
];

pub fn of(operator: &str) -> &'static Family {
    let matches = |family: &&Family| {
        family
            .pieces
            .split(' ')
            .any(|piece| operator.contains(piece))
    };
    FAMILIES
        .iter()
        .find(matches)
        .expect("the last family's empty piece matches every name")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_first_matching_family_wins() {
        let names = ["_cudnn_rnn_backward", "_pdist_backward", "pin_memory"]
            .map(|operator| super::of(operator).name);
        assert_eq!(names, ["vendor libraries", "backward", "general"]);
    }
}
