"""Attention. The GPU's fused kernels want half precision and wide heads."""

from __future__ import annotations

import torch

from optrace_coverage import make
from optrace_coverage.families.registry import Given, aten, each, family, named

HEADS, WIDTH = 2, 64

# For each fused backward operator: its forward operator, the arguments after the value, and the
# backward's names for the results.
_FORWARDS: dict[str, tuple[str, tuple[object, ...], str]] = {
    "_scaled_dot_product_flash_attention_for_cpu_backward": (
        "_scaled_dot_product_flash_attention_for_cpu",
        (),
        "out logsumexp",
    ),
    "_scaled_dot_product_flash_attention_backward": (
        "_scaled_dot_product_flash_attention",
        (),
        "out logsumexp cum_seq_q cum_seq_k max_q max_k philox_seed philox_offset",
    ),
    "_scaled_dot_product_efficient_attention_backward": (
        "_scaled_dot_product_efficient_attention",
        (None, True),
        "out logsumexp philox_seed philox_offset",
    ),
    "_scaled_dot_product_cudnn_attention_backward": (
        "_scaled_dot_product_cudnn_attention",
        (None, True),
        "out logsumexp cum_seq_q cum_seq_k max_q max_k philox_seed philox_offset",
    ),
    "_cudnn_attention_backward": (
        "_scaled_dot_product_cudnn_attention",
        (None, True),
        "out logsumexp cum_seq_q cum_seq_k max_q max_k philox_seed philox_offset",
    ),
    "_flash_attention_backward": (
        "_flash_attention_forward",
        (None, None, WIDTH, WIDTH, 0.0, False, False),
        "out logsumexp rng_state unused",
    ),
    "_efficient_attention_backward": (
        "_efficient_attention_forward",
        (None, None, None, None, None, 0.0, 0, True),
        "out logsumexp philox_seed philox_offset",
    ),
}


@family(
    r"(?!.*overrideable)_?scaled_dot_product_.*",
    r"_(flash|efficient|cudnn)_attention_(forward|backward)",
    "_fused_sdp_choice",
)
def scaled_dot_product(op: str, _side: int, real: torch.dtype) -> Given:
    """The sequence is as long as a head is wide."""
    dtype = real if make.device.type == "cpu" else torch.float16
    heads_last = op.startswith(("_flash", "_efficient"))
    shape = [2, WIDTH, HEADS, WIDTH] if heads_last else [2, HEADS, WIDTH, WIDTH]
    given = each("query key value grad_out grad_out_", lambda: make.uniform(shape, dtype))
    # None stands for an undefined tensor, even where the schema has no `?`.
    given |= each("attn_bias cum_seq_q cum_seq_k", lambda: None)
    given |= each("max_q max_k max_seqlen_q max_seqlen_k", lambda: WIDTH)
    given |= {"dropout_p": 0.0, "custom_mask_type": 0, "compute_log_sumexp": True}
    given["grad_input_mask"] = [True, True, True, False]
    if op in _FORWARDS:
        forward, rest, results = _FORWARDS[op]
        inputs = (given["query"], given["key"], given["value"])
        given |= named(results, getattr(aten, forward)(*inputs, *rest))
    return given


@family("_native_multi_head_attention", "_transformer_encoder_layer_fwd")
def multi_head(_op: str, side: int, real: torch.dtype) -> Given:
    width = 8 * HEADS
    given = named("query,key,value,src", [make.uniform([2, side, width], real)])
    given |= named("embed_dim num_head,num_heads eps", [width, HEADS, 1e-5])
    given["qkv_weight"] = make.uniform([3 * width, width], real)
    given["qkv_bias"] = make.uniform([3 * width], real)
    given |= each("proj_weight ffn_weight_1 ffn_weight_2", lambda: make.uniform([width] * 2, real))
    vectors = "proj_bias norm_weight_1 norm_bias_1 norm_weight_2 norm_bias_2 ffn_bias_1 ffn_bias_2"
    return given | each(vectors, lambda: make.uniform([width], real))


@family("_transform_bias_rescale_qkv")
def packed_heads(_op: str, side: int, real: torch.dtype) -> Given:
    width = 3 * 8 * HEADS
    qkv, bias = make.uniform([2, side, width], real), make.uniform([width], real)
    return {"qkv": qkv, "qkv_bias": bias, "num_heads": HEADS}


@family("_fill_mem_eff_dropout_mask")
def dropout_mask(_op: str, side: int, _real: torch.dtype) -> Given:
    return {"self": make.empty([2, HEADS, side, side]), "dropout_p": 0.5, "seed": 1, "offset": 0}
