//! What the operators need that pass over their tensors once. They wait for memory, so their FLOPs
//! are only a convention: one for each element, and a few for softmax, a norm or an optimizer.

use super::inputs::{Dtype, Inputs, Tensor};
use super::need::Need;
use crate::protocol::scalars::REDUCTIONS;

/// By the number of their operands. A tensor after those is the `out` argument.
const ELEMENTWISE: [&str; 3] = [
    "abs neg sign sgn sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan tanh erf \
     sigmoid relu gelu silu mish elu leaky_relu hardtanh hardswish hardsigmoid softplus threshold \
     floor ceil round trunc bitwise_not nan_to_num",
    "add sub rsub mul div pow remainder fmod floor_divide maximum minimum clamp_min clamp_max atan2 \
     bitwise_and bitwise_or bitwise_xor masked_fill threshold_backward gelu_backward silu_backward \
     mish_backward sigmoid_backward tanh_backward leaky_relu_backward hardtanh_backward \
     hardswish_backward hardsigmoid_backward softplus_backward native_dropout_backward",
    "where lerp addcmul addcdiv clamp",
];
const TESTS: [&str; 2] = [
    "isnan signbit logical_not",
    "eq ne lt le gt ge logical_and logical_or logical_xor",
];
/// These make floats of integers.
const FRACTIONAL: &str = "div sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan tanh erf sigmoid atan2";
const INDEX_BYTES: f64 = 8.0;
const FILLS: &str = "fill_ zero_ uniform_ normal_ bernoulli_ random_ exponential_";

fn has(words: &str, name: &str) -> bool {
    words.split_whitespace().any(|word| word == name)
}

/// `name` has no namespace.
pub fn need(name: &str, inputs: &Inputs) -> Option<Need> {
    if let Some(name) = name.strip_prefix("_foreach_") {
        inputs.tensors(0).first()?;
        return inputs.each().map(|it| need(name, &it)).sum();
    }
    let operands = |lists: &[&str]| {
        let is_in = |words: &&str| has(words, name.strip_suffix('_').unwrap_or(name));
        lists.iter().position(is_in).map(|index| index + 1)
    };
    if let Some(count) = operands(&ELEMENTWISE).or(operands(&TESTS)) {
        let out = || {
            (count..inputs.count())
                .rev()
                .find_map(|at| inputs.tensor(at))
        };
        let own = inputs
            .tensor(0)
            .filter(|_| name.ends_with('_'))
            .or_else(out);
        let dtype = own
            .map(|it| it.dtype)
            .or(operands(&TESTS).and(Some(Dtype::BOOL)));
        return elementwise(name, inputs, count, dtype);
    }
    match name {
        _ if REDUCTIONS.contains(&name) => reduction(name, inputs, 1),
        "linalg_vector_norm" => reduction(name, inputs, 2),
        "norm" if inputs.count() <= 3 => {
            let input = inputs.tensor(0)?;
            Some(Need::plain(input.elements(), input.bytes))
        }
        "_softmax" | "_log_softmax" => {
            let all = pass(inputs, 1, 0, 5.0)?;
            // With `half_to_float`, the result is twice as wide.
            let more = inputs.number(2).unwrap_or(0.0) * inputs.tensor(0)?.dense_bytes();
            Some(Need::plain(all.flops, all.bytes + more))
        }
        "_softmax_backward_data" | "_log_softmax_backward_data" => pass(inputs, 2, 0, 4.0),
        "native_layer_norm" | "native_group_norm" | "_fused_rms_norm" => pass(inputs, 4, 0, 5.0),
        "native_batch_norm" | "cudnn_batch_norm" | "miopen_batch_norm" => Some(with_statistics(
            pass(inputs, 3, 0, 5.0)?,
            inputs.bytes([0]),
            inputs.flag(5),
        )),
        _ if name.ends_with("batch_norm_backward") => {
            // The vendors' forms serve only training.
            let trains = if inputs.count() > 9 {
                inputs.flag(7)
            } else {
                Some(true)
            };
            Some(with_statistics(
                pass(inputs, 2, 1, 10.0)?,
                inputs.bytes(0..2),
                trains,
            ))
        }
        _ if name.ends_with("_norm_backward") => pass(inputs, 2, 1, 10.0),
        "cumsum" | "cumprod" => {
            let input = inputs.tensor(0)?;
            let written = input.elements() * summed_bytes(input.dtype);
            Some(Need::plain(input.elements(), input.bytes + written))
        }
        "tril" | "triu" | "flip" => pass(inputs, 1, 0, 0.0),
        "native_dropout" => {
            let all = pass(inputs, 1, 0, 1.0)?;
            Some(Need::plain(all.flops, all.bytes + all.flops))
        }
        "_fused_adam_" | "_fused_adamw_" => Some(optimizer(inputs, 5, 12.0)),
        "_fused_sgd_" => Some(optimizer(inputs, 3, 4.0)),
        _ => Some(Need::plain(0.0, moved(name, inputs)?)),
    }
}

/// `dtype` is the result's, where the operands' do not decide it.
fn elementwise(name: &str, inputs: &Inputs, count: usize, dtype: Option<Dtype>) -> Option<Need> {
    let operands = || (0..count).filter_map(|at| inputs.tensor(at));
    let rank = operands().map(|it| it.sizes.len()).max()?;
    let side = |back: usize| {
        let mut sides = operands().filter_map(|it| it.size(-1 - back as isize));
        sides.find(|&side| side != 1.0).unwrap_or(1.0)
    };
    let elements: f64 = (0..rank).map(side).product();
    let dtype = dtype.or_else(|| promoted(name, inputs, count))?;
    let read: f64 = operands()
        .filter(|it| !it.sizes.is_empty())
        .map(|it| it.bytes)
        .sum();
    Some(Need::plain(elements, read + elements * dtype.bytes))
}

/// The type of an elementwise result.
fn promoted(name: &str, inputs: &Inputs, count: usize) -> Option<Dtype> {
    let widest = |has_dimensions: bool| {
        // The first operand of `where` only chooses.
        let operands = (usize::from(name == "where")..count).filter_map(|at| inputs.tensor(at));
        let dtypes = operands.filter(|it| it.sizes.is_empty() != has_dimensions);
        (dtypes.map(|it| it.dtype)).max_by_key(Dtype::rank)
    };
    // A tensor without dimensions is often a Python number, of which only the kind counts.
    let dtype = match (widest(true), widest(false)) {
        (Some(large), Some(number)) if number.kind() <= large.kind() => large,
        (Some(_), Some(number)) if number.name == "float64" => Dtype::FLOAT32,
        (large, number) => number.or(large)?,
    };
    // A further input is the rounding mode of a division.
    let becomes_float = !dtype.has_fractions() && has(FRACTIONAL, name) && inputs.count() == count;
    Some(if becomes_float { Dtype::FLOAT32 } else { dtype })
}

/// `at` is the place of its dimensions, in the overloads that have them and `keepdim`.
fn reduction(name: &str, inputs: &Inputs, at: usize) -> Option<Need> {
    let input = inputs.tensor(0).filter(|_| inputs.tensor(1).is_none())?;
    let mut results = 1.0;
    if inputs.count() > at + 1 {
        (at..inputs.count()).find_map(|at| inputs.numbers(at))?;
        if let Some(dimensions) = inputs.numbers(at).filter(|it| !it.is_empty()) {
            let sides = dimensions
                .iter()
                .map(|&it| input.size(it as isize).unwrap_or(1.0));
            results = input.elements() / sides.product::<f64>().max(1.0);
        }
    }
    let width = match name {
        "argmax" | "argmin" => INDEX_BYTES,
        "max" | "min" if inputs.count() > at + 1 => input.dtype.bytes + INDEX_BYTES,
        "any" | "all" => Dtype::BOOL.bytes,
        "sum" | "nansum" | "prod" => summed_bytes(input.dtype),
        _ => input.dtype.bytes,
    };
    Some(Need::plain(input.elements(), input.bytes + results * width))
}

/// torch adds up integers as int64.
fn summed_bytes(dtype: Dtype) -> f64 {
    if dtype.has_fractions() {
        dtype.bytes
    } else {
        8.0
    }
}

/// It reads its first `count` inputs, and writes a tensor like the one at `like`.
fn pass(inputs: &Inputs, count: usize, like: usize, flops: f64) -> Option<Need> {
    let result = inputs.tensor(like)?;
    let bytes = inputs.bytes(0..count) + result.dense_bytes();
    Some(Need::plain(flops * result.elements(), bytes))
}

/// In training, a batch norm needs sums over all of its `read` bytes before its first result. So it
/// reads them twice, unless a cache can hold them.
fn with_statistics(need: Need, read: f64, trains: Option<bool>) -> Need {
    const CACHE_BYTES: f64 = 64e6;
    let is_read_again = trains == Some(true) && read > CACHE_BYTES;
    Need::plain(
        need.flops,
        need.bytes + if is_read_again { read } else { 0.0 },
    )
}

/// It reads its first `lists`, and writes all but the second, which has the gradients.
fn optimizer(inputs: &Inputs, lists: usize, flops: f64) -> Need {
    let elements: f64 = inputs.tensors(0).iter().map(Tensor::elements).sum();
    Need::plain(
        flops * elements,
        2.0 * inputs.bytes(0..lists) - inputs.bytes([1]),
    )
}

/// The bytes of an operator that only moves values.
fn moved(name: &str, inputs: &Inputs) -> Option<f64> {
    let first = inputs.tensors(0).first()?;
    let picked = |index: usize, each: f64| {
        let indices = inputs.tensor(index)?;
        Some(indices.bytes + 2.0 * indices.elements() * each)
    };
    Some(match name {
        _ if has(FILLS, name) => first.bytes,
        "copy_" => inputs.bytes(0..2),
        "cat" => {
            let parts = inputs.tensors(0).iter();
            let dtype = parts.clone().map(|it| it.dtype).max_by_key(Dtype::rank)?;
            parts.map(|it| it.bytes + it.elements() * dtype.bytes).sum()
        }
        "index_select" => picked(
            2,
            first.dense_bytes() / first.size(inputs.number(1)? as isize)?,
        )?,
        "gather" => picked(2, first.dtype.bytes)?,
        "nll_loss_forward" => picked(1, first.dtype.bytes / 2.0)?,
        "nll_loss_backward" => inputs.bytes([2]) + inputs.tensor(1)?.dense_bytes(),
        "embedding_dense_backward" => {
            inputs.bytes(0..2) + inputs.number(2)? * first.size(-1)? * first.dtype.bytes
        }
        "max_pool2d_with_indices_backward" => {
            inputs.bytes([0, 7]) + inputs.tensor(1)?.dense_bytes()
        }
        "max_pool2d_with_indices" => {
            first.bytes + windows(inputs, Some(4), 5)? * (first.dtype.bytes + INDEX_BYTES)
        }
        "avg_pool2d" => first.bytes + windows(inputs, None, 4)? * first.dtype.bytes,
        _ => return None,
    })
}

/// How many results a pooling has. `dilation` and `ceil_mode` are the places of those inputs.
fn windows(inputs: &Inputs, dilation: Option<usize>, ceil_mode: usize) -> Option<f64> {
    let (planes, sides) = inputs.tensor(0)?.sizes.split_last_chunk::<2>()?;
    let along = |axis: usize| {
        let setting = |at| {
            inputs
                .numbers(at)
                .and_then(|all| all.get(axis).or(all.first()))
        };
        // Without strides, the windows lie side by side.
        let (size, stride) = (setting(1)?, setting(2).or(setting(1))?);
        let span = dilation.map_or(Some(&1.0), setting)? * (size - 1.0) + 1.0;
        let (side, padding) = (sides[axis], setting(3)?);
        let moves = (side + 2.0 * padding - span) / stride;
        // No window starts in the padding at the end.
        let most = ((side + padding) / stride).ceil();
        Some(match inputs.flag(ceil_mode)? {
            true => most.min(moves.ceil() + 1.0),
            false => moves.floor() + 1.0,
        })
    };
    Some(planes.iter().product::<f64>() * along(0)? * along(1)?)
}
