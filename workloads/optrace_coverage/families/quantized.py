"""Quantized tensors, and products with packed or low-precision weights."""

from __future__ import annotations

import torch

from optrace_coverage import make
from optrace_coverage.families.registry import Given, aten, each, family, named


@family(
    "quantize_per_channel",
    "_make_per_channel_quantized_tensor",
    "_empty_per_channel_affine_quantized",
    "q_per_channel_.*",
)
def per_channel(op: str, side: int, _real: torch.dtype) -> Given:
    values = make.uniform([side, 3])
    scales, zeros = make.uniform([side], torch.float64), make.integers([side], 0, 4)
    if op.startswith("q_"):
        values = torch.quantize_per_channel(values, scales, zeros, 0, torch.quint8)
    elif op.startswith("_make"):
        values = make.integers([side, 3], 0, 100, torch.uint8)
    given = named("self scale,scales zero_point,zero_points", [values, scales, zeros])
    return given | {"axis": 0, "dtype": torch.quint8, "size": [side, 3]}


@family("quantized_batch_norm", "quantized_max_pool[123]d")
def layers(op: str, side: int, _real: torch.dtype) -> Given:
    dims = 1 if "1d" in op else 3 if "3d" in op else 2
    given = named("self,input kernel_size", [make.quantized([2, 16, *[side] * dims]), [2] * dims])
    given |= each("weight bias mean var", lambda: make.uniform([16]))
    return given | {"eps": 1e-5, "output_scale": 0.1, "output_zero_point": 0}


@family(r"_?fake_quantize_(learnable_)?per_(channel|tensor)_affine.*")
def fake(op: str, side: int, real: torch.dtype) -> Given:
    count = [side if "channel" in op else 1]
    index = torch.float32 if "learnable" in op else torch.int32
    given = each("self grad", lambda: make.uniform([side, 3], real))
    given |= named(
        "scale:Tensor zero_point:Tensor", [make.uniform(count), make.empty(count, index)]
    )
    given |= named("scale zero_point,axis,quant_min quant_max", [0.1, 0, 255])
    return given | {"mask": make.booleans([side, 3]), "fake_quant_enabled": make.values([1])}


@family(r"_?fused_moving_avg_obs_.*")
def observer(_op: str, side: int, _real: torch.dtype) -> Given:
    given = each("observer_on fake_quant_on", lambda: make.values([1]))
    given |= each("running_min running_max scale", lambda: make.uniform([1]))
    given |= named("averaging_const quant_min,ch_axis quant_max", [0.1, 0, 255])
    return given | {"self": make.uniform([side, 3]), "zero_point": make.empty([1], torch.int32)}


@family(r"fbgemm_(linear_(int8|fp16)|pack_quantized).*")
def fbgemm(op: str, side: int, _real: torch.dtype) -> Given:
    weight = make.uniform([side, side])
    given = {"input": make.uniform([2, side]), "bias": make.uniform([side]), "K": side, "N": side}
    if "fp16" in op:
        return given | {"packed_weight": aten.fbgemm_pack_gemm_matrix_fp16(weight)}
    results = aten.fbgemm_linear_quantize_weight(weight)
    given |= named("weight col_offsets weight_scale weight_zero_point", results)
    if "pack_" in op:
        return given | {"input": results[0]}
    return given | {"packed": aten.fbgemm_pack_quantized_matrix(results[0])}


@family("_wrapped_linear_prepack", "_wrapped_quantized_linear_prepacked")
def wrapped_linear(_op: str, side: int, _real: torch.dtype) -> Given:
    weights = [make.uniform([side, side]), make.uniform([]), make.values(0), make.uniform([side])]
    given = named("weight weight_scale weight_zero_point bias", weights)
    given |= named("input_scale,output_scale input_zero_point,output_zero_point", weights[1:])
    given["packed_weight"] = aten._wrapped_linear_prepack(*weights)
    return given | {"input": make.uniform([2, side]), "out_channel": side}


@family(r"_convert_weight_to_int4pack(_for_cpu)?", r"_weight_int4pack_mm(_for_cpu)?")
def four_bits(op: str, side: int, _real: torch.dtype) -> Given:
    rows, columns, group = 64, 256, 32
    if op.endswith("_for_cpu"):
        weight = make.integers([rows, columns], 0, 16, torch.int32)
        pack = aten._convert_weight_to_int4pack_for_cpu
    else:  # two to a byte
        weight = make.integers([rows, columns // 2], 0, 256, torch.uint8)
        pack = aten._convert_weight_to_int4pack
    if op.startswith("_convert"):
        return {"self": weight, "innerKTiles": 2}
    given = {"self": make.uniform([side, columns], torch.bfloat16), "mat2": pack(weight, 2)}
    scales = make.uniform([columns // group, rows, 2], torch.bfloat16)
    return given | {"qGroupSize": group, "qScaleAndZeros": scales}


@family("_weight_int8pack_mm", "_int_mm")
def eight_bits(op: str, _side: int, _real: torch.dtype) -> Given:
    left, right = (make.integers([32, 32], 0, 8, torch.int8) for _ in range(2))
    if op == "_int_mm":
        return {"self": left, "mat2": right.t()}
    return {"self": left.float(), "mat2": right, "scales": make.uniform([32])}


@family("_scaled_mm(_v2)?")
def float8_product(_op: str, _side: int, _real: torch.dtype) -> Given:
    left, right = (make.uniform([32, 32], torch.float8_e4m3fn) for _ in range(2))
    given = {"self": left, "mat2": right.t(), "out_dtype": torch.bfloat16}
    given |= each("scale_a scale_b", lambda: make.uniform([]))
    given |= each("scale_a:Tensor[] scale_b:Tensor[]", lambda: [make.uniform([])])
    return given | each("recipe_a recipe_b swizzle_a swizzle_b", lambda: [0])  # per tensor, plain


@family("_grouped_mm", "_scaled_grouped_mm(_v2)?")
def grouped_product(op: str, _side: int, _real: torch.dtype) -> Given:
    dtype = torch.float8_e4m3fn if "scaled" in op else torch.bfloat16
    left, right = (make.uniform([2, 32, 32], dtype) for _ in range(2))
    given = {"self": left, "mat2": right.transpose(1, 2), "out_dtype": torch.bfloat16}
    given |= each("scale_a scale_b", lambda: make.uniform([2, 32]))
    given |= each("scale_a:Tensor[] scale_b:Tensor[]", lambda: [make.uniform([2, 32])])
    return given | named("recipe_a,recipe_b swizzle_a,swizzle_b", [[1], [0]])  # per row, plain


@family("dequantize", "quantize_per_tensor_dynamic")
def conversion(op: str, side: int, _real: torch.dtype) -> Given:
    values = make.quantized([side, 3]) if op == "dequantize" else make.uniform([side, 3])
    return {"self": values, "tensors": [values], "dtype": torch.quint8}
