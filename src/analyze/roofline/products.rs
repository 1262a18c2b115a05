//! What matrix products, convolutions and attention need.
//!
//! Composite operators such as `linear` have no formula, as those that they call have one.

use std::iter;

use super::inputs::{Inputs, Tensor};
use super::need::Need;

/// `name` has no namespace.
pub fn need(name: &str, inputs: &Inputs) -> Option<Need> {
    match name {
        "mm" | "bmm" | "mv" | "dot" | "vdot" => product(inputs, 0, None),
        "addmm" | "baddbmm" | "addmv" | "_addmm_activation" => product(inputs, 1, None),
        "addmm_" | "baddbmm_" | "addmv_" => product(inputs, 1, None),
        "_int_mm" => product(inputs, 0, Some(4.0)),
        "_scaled_mm" => product(inputs, 0, Some(2.0)),
        "convolution" | "_convolution" => convolution(inputs),
        "convolution_backward" => convolution_backward(inputs),
        _ => match name.strip_prefix("_scaled_dot_product_")? {
            "flash_attention" => attention(inputs, Causal::ToTheEnd(4), None),
            "flash_attention_for_cpu" => attention(inputs, Causal::FromTheStart(4), Some(5)),
            "efficient_attention" | "cudnn_attention" => {
                attention(inputs, Causal::FromTheStart(6), Some(3))
            }
            "flash_attention_backward" => attention_backward(inputs, Causal::ToTheEnd(11), None),
            "flash_attention_for_cpu_backward" => {
                attention_backward(inputs, Causal::FromTheStart(7), Some(8))
            }
            "efficient_attention_backward" => {
                attention_backward(inputs, Causal::FromTheStart(11), Some(4))
            }
            "cudnn_attention_backward" => {
                attention_backward(inputs, Causal::FromTheStart(14), Some(8))
            }
            _ => None,
        },
    }
}

/// The two factors are at `first`, and a term to add may come before them. `width` is that of a
/// result's element, where it is not the factors'.
fn product(inputs: &Inputs, first: usize, width: Option<f64>) -> Option<Need> {
    let (left, right) = (inputs.tensor(first)?, inputs.tensor(first + 1)?);
    let columns = if right.sizes.len() > 1 {
        right.size(-1)?
    } else {
        1.0
    };
    let rows: f64 = left.sizes.split_last()?.1.iter().product();
    let written = rows * columns * width.unwrap_or(left.dtype.bytes);
    let bytes = inputs.bytes(0..first + 2) + written;
    Some(Need::products(left.elements() * columns, left.dtype, bytes))
}

/// Each weight meets each place of each image: of the result, or if transposed of the input.
fn terms(weight: &Tensor, images: &[f64]) -> Option<f64> {
    Some(weight.elements() * images.first()? * images.get(2..)?.iter().product::<f64>())
}

fn convolution(inputs: &Inputs) -> Option<Need> {
    let (input, weight) = (inputs.tensor(0)?, inputs.tensor(1)?);
    let is_transposed = inputs.flag(6)?;
    let channels = match is_transposed {
        true => weight.size(1)? * inputs.number(8)?,
        false => weight.size(0)?,
    };
    let mut result = vec![input.size(0)?, channels];
    let sides = iter::zip(input.sizes.get(2..)?, weight.sizes.get(2..)?);
    for (axis, (side, filter)) in sides.enumerate() {
        let setting = |at| {
            inputs
                .numbers(at)
                .and_then(|all| all.get(axis).or(all.first()))
        };
        let (stride, padding) = (setting(3)?, 2.0 * setting(4)?);
        let span = setting(5)? * (filter - 1.0) + 1.0;
        result.push(match is_transposed {
            true => (side - 1.0) * stride - padding + span + setting(7)?,
            false => ((side + padding - span) / stride).floor() + 1.0,
        });
    }
    let terms = terms(weight, if is_transposed { &input.sizes } else { &result })?;
    let written = result.iter().product::<f64>() * input.dtype.bytes;
    Some(Need::products(
        terms,
        input.dtype,
        inputs.bytes(0..3) + written,
    ))
}

/// The gradients of the input and of the weight each cost what the forward pass does.
fn convolution_backward(inputs: &Inputs) -> Option<Need> {
    let (gradient, input, weight) = (inputs.tensor(0)?, inputs.tensor(1)?, inputs.tensor(2)?);
    let wanted = inputs.numbers(10)?.get(..2)?.iter().sum::<f64>();
    let images = if inputs.flag(7)? { input } else { gradient };
    let terms = wanted * terms(weight, &images.sizes)?;
    let bytes = gradient.bytes + wanted * (input.dense_bytes() + weight.dense_bytes());
    Some(Need::products(terms, input.dtype, bytes))
}

/// The place of the input `is_causal`, and where the diagonal lies if queries and keys differ in number.
#[derive(Clone, Copy)]
enum Causal {
    /// The first query sees only the first key.
    FromTheStart(usize),
    /// The last query is the first to see the last key.
    ToTheEnd(usize),
}

/// Of the query, key and value from `first` on.
struct Heads<'a> {
    query: &'a Tensor,
    /// Of a query and a key that it sees, over all heads.
    pairs: f64,
    key_width: f64,
    value_width: f64,
}

impl<'a> Heads<'a> {
    fn of(inputs: &'a Inputs, first: usize, causal: Causal) -> Option<Self> {
        let (query, value) = (inputs.tensor(first)?, inputs.tensor(first + 2)?);
        let (queries, keys) = (query.size(-2)?, value.size(-2)?);
        let square = queries.min(keys);
        let (at, beside_the_square) = match causal {
            Causal::FromTheStart(at) => (at, (queries - square) * keys),
            Causal::ToTheEnd(at) => (at, (keys - square) * queries),
        };
        let pairs = match inputs.flag(at)? {
            true => square * (square + 1.0) / 2.0 + beside_the_square,
            false => queries * keys,
        };
        Some(Self {
            query,
            pairs: pairs * query.sizes.iter().rev().skip(2).product::<f64>(),
            key_width: query.size(-1)?,
            value_width: value.size(-1)?,
        })
    }
}

/// `mask` is the place of that input.
fn attention(inputs: &Inputs, causal: Causal, mask: Option<usize>) -> Option<Need> {
    let it = Heads::of(inputs, 0, causal)?;
    let written = it.query.dense_bytes() / it.key_width * it.value_width;
    let bytes = inputs.bytes((0..3).chain(mask)) + written;
    let terms = it.pairs * (it.key_width + it.value_width);
    Some(Need::products(terms, it.query.dtype, bytes))
}

/// It computes the scores again, and then four gradients.
fn attention_backward(inputs: &Inputs, causal: Causal, mask: Option<usize>) -> Option<Need> {
    let it = Heads::of(inputs, 1, causal)?;
    let result_and_gradient = 2.0 * inputs.tensor(0)?.dense_bytes();
    let bytes = result_and_gradient + 2.0 * inputs.bytes(1..4) + inputs.bytes(mask);
    let terms = it.pairs * (3.0 * it.key_width + 2.0 * it.value_width);
    Some(Need::products(terms, it.query.dtype, bytes))
}
