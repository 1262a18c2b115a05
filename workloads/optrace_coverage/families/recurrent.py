"""Recurrent layers and cells. Inputs and hidden states are all `side` wide."""

from __future__ import annotations

import torch

from optrace_coverage import make
from optrace_coverage.families.registry import Given, aten, each, family, named

STEPS, BATCH = 3, 2
_CUDNN_LSTM = _MKLDNN_LSTM = 2


def _weights(op: str, side: int, real: torch.dtype) -> list[torch.Tensor]:
    rows = side * (4 if "lstm" in op else 3 if "gru" in op else 1)
    return [make.uniform(shape, real) for shape in ([rows, side], [rows, side], [rows], [rows])]


@family("lstm", "gru", "rnn_(relu|tanh)")
def layer(op: str, side: int, real: torch.dtype) -> Given:
    hx, cx = (make.uniform([1, BATCH, side], real) for _ in range(2))
    sequence = make.uniform([STEPS, BATCH, side], real)
    given = {"input": sequence, "data": sequence.flatten(0, 1).clone(), "hx": hx, "cx": cx}
    given |= {"hx:Tensor[]": [hx, cx], "params": _weights(op, side, real)}
    given |= {"batch_sizes": torch.tensor([BATCH] * STEPS), "batch_sizes:int[]": []}
    given |= each("train bidirectional batch_first reverse", lambda: False)
    return given | {"has_biases": True, "num_layers": 1, "dropout": 0.0, "hidden_size": side}


@family("(lstm|gru|rnn_relu|rnn_tanh)_cell", r"_thnn_(fused|differentiable)_(lstm|gru)_cell.*")
def cell(op: str, side: int, real: torch.dtype) -> Given:
    weights = _weights(op, side, real)
    given = named("w_ih w_hh b_ih,input_bias b_hh,hidden_bias", weights)
    given |= each("input hx cx cy grad_hy grad_cy", lambda: make.uniform([BATCH, side], real))
    gates = len(weights[0])
    given |= each("input_gates hidden_gates", lambda: make.uniform([BATCH, gates], real))
    # The fused kernels save every gate, and for a GRU the state and one more sum.
    given["workspace"] = make.uniform([BATCH, side * (4 if "lstm" in op else 5)], real)
    return given | {"hx:Tensor[]": [given["hx"], given["cx"]], "has_bias": True}


@family("quantized_(lstm|gru|rnn_relu|rnn_tanh)_cell")
def quantized_cell(op: str, side: int, real: torch.dtype) -> Given:
    given = cell(op, side, real)
    for part in ("ih", "hh"):
        results = aten.fbgemm_linear_quantize_weight(given[f"w_{part}"])
        given |= named(f"w_{part} col_offsets_{part} scale_{part} zero_point_{part}", results)
        given[f"packed_{part}"] = aten.fbgemm_pack_quantized_matrix(results[0])
    return given


@family("quantized_(lstm|gru)")
def quantized_layer(op: str, side: int, real: torch.dtype) -> Given:
    given = layer(op, side, real)
    w_ih, w_hh, b_ih, b_hh = given["params"]
    packed = [
        torch.ops.quantized.linear_prepack(torch.quantize_per_tensor(w, 0.01, 0, torch.qint8), b)
        for w, b in ((w_ih, b_ih), (w_hh, b_hh))
    ]
    cell_params = torch.ops.quantized.make_quantized_cell_params_dynamic(*packed, b_ih, b_hh, True)
    return given | {"params:Tensor[]": given["params"], "params": [cell_params]}


@family("mkldnn_rnn_layer(_backward)?")
def mkldnn_layer(op: str, side: int, real: torch.dtype) -> Given:
    given: Given = layer("lstm", side, real) | {"mode": _MKLDNN_LSTM, "train": True}
    weights, hx, cx = given["params"], given["hx"][0], given["cx"][0]
    given |= named("hx_ cx_,cx_tmp", [hx, cx])
    if "backward" not in op:
        return given | named("weight0 weight1 weight2 weight3", weights)
    settings: tuple[object, ...] = (False, [], _MKLDNN_LSTM, side, 1, True, False, False, True)
    results = aten.mkldnn_rnn_layer(given["input"], *weights, hx, cx, *settings)
    given |= named("output hy_ cy_ workspace", results)
    given |= named("grad_output grad_hy grad_cy", make.like(results[:3]))
    return given | named("weight1 weight2 weight3 weight4", weights)


@family(r"_cudnn_rnn.*")
def cudnn_layer(op: str, side: int, real: torch.dtype) -> Given:
    given = layer("lstm", side, real) | {"train": True, "output_mask": [True] * 4}
    weights = given["params"]
    given |= named("weight,weight_arr weight_stride0 input_size", [weights, 4, side])
    given |= {"mode": _CUDNN_LSTM, "proj_size": 0}
    if "backward" in op:
        states = (None, given["hx"], given["cx"])
        settings: tuple[object, ...] = (_CUDNN_LSTM, side, 0, 1, False, 0.0, True, False, [], None)
        results = aten._cudnn_rnn(given["input"], weights, 4, *states, *settings)
        given |= named("output hy cy reserve weight_buf", results)
        given |= named("grad_output grad_hy grad_cy", make.like(results[:3]))
    return given


@family("_cudnn_init_dropout_state")
def cudnn_dropout_state(_op: str, _side: int, _real: torch.dtype) -> Given:
    return {"dropout": 0.5, "train": True, "dropout_seed": 1, "dtype": torch.uint8}
