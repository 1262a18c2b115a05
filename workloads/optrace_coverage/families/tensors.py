"""Linear algebra, transforms, sequences, and operators that only work if the input needs it."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from optrace_coverage import make
from optrace_coverage.families.registry import Given, aten, each, family, named

_SOBOL_BITS = 30


@family("to", "_to_copy", "type_as", "_cast_.*", "_autocast_to_(reduced|full)_precision")
def conversion(op: str, side: int, _real: torch.dtype) -> Given:
    """To a type that the input does not have."""
    half = op in ("_cast_Float", "_autocast_to_full_precision")
    given = {"self": make.uniform([side, side], torch.float16 if half else torch.float32)}
    given |= named("cuda_enabled,cpu_enabled cuda_dtype,cpu_dtype", [True, torch.bfloat16])
    return given | {"dtype": torch.float64, "other": make.uniform([side], torch.float64)}


@family("contiguous", "reshape", "reshape_as", "flatten", "ravel")
def transposed(_op: str, side: int, real: torch.dtype) -> Given:
    given = {"self": make.uniform([side, 3], real).t(), "other": make.uniform([3 * side], real)}
    return given | {"shape": [3 * side]}


@family("repeat", "tile", "repeat_interleave", "(expand|permute|transpose|select|slice)_copy")
def rearranging(op: str, side: int, real: torch.dtype) -> Given:
    """Elements must change places, or a GPU would make a plain copy and launch nothing."""
    given = named("self size", [make.uniform([side, side], real), [2, side, side]])
    given |= named("repeats:int[],dims repeats:int", [[1, 0] if "permute" in op else [1, 2], 2])
    given |= named("dim0 dim,dim1,index,start", [0, 1])
    return given | {"repeats:Tensor": make.integers([side], 1, 3)}


@family("fill", "randint_like")
def with_scalar_tensor(_op: str, side: int, real: torch.dtype) -> Given:
    given = {"self": make.uniform([side, side], real), "value:Tensor": make.uniform([], real)}
    return given | {"high:Tensor": torch.tensor(side), "low": 0, "high": side}


@family("glu_backward")
def gated(_op: str, side: int, real: torch.dtype) -> Given:
    given = {"self": make.uniform([side, 4], real), "grad_output": make.uniform([side, 2], real)}
    return given | {"dim": 1}


@family("_?conj_physical", "resolve_conj", "resolve_neg")
def conjugate(op: str, side: int, _real: torch.dtype) -> Given:
    values = make.uniform([side, side], torch.complex64)
    lazy = {"resolve_conj": values.conj(), "resolve_neg": aten._neg_view(values)}
    return {"self": lazy.get(op, values)}


@family("sum_to_size", "_grad_sum_to_size")
def summing(_op: str, side: int, real: torch.dtype) -> Given:
    return {"self": make.uniform([side, side], real), "size": [side]}


@family("(linalg_)?cross")
def cross(_op: str, side: int, real: torch.dtype) -> Given:
    return each("self other", lambda: make.uniform([side, 3], real))


@family("tensordot", "_trilinear")
def contraction(_op: str, side: int, real: torch.dtype) -> Given:
    given = each("self other i1 i3", lambda: make.uniform([side, side], real))
    given |= {"i2": make.uniform([side] * 3, real), "dims_self": [1], "dims_other": [0]}
    return given | named("expand1 expand2 expand3 sumdim", [[1, 3], [0], [1, 2], [2, 3]])


@family("addmm", "baddbmm", "bmm", "mm")
def product(op: str, side: int, real: torch.dtype) -> Given:
    shape = [2] * ("bmm" in op) + [side, side]
    return each("self mat1 mat2 batch1 batch2", lambda: make.uniform(shape, real)) | {
        "out_dtype": real
    }


@family("_linalg_check_errors")
def no_errors(_op: str, _side: int, _real: torch.dtype) -> Given:
    return {"info": make.values(0, torch.int32), "api_name": "optrace", "is_matrix": True}


@family("gradient", "histogramdd", "_histogramdd_from_bin_tensors")
def coordinates(_op: str, side: int, real: torch.dtype) -> Given:
    axes = [make.values(range(count), real) for count in (side, 3)]
    given = {"self": make.uniform([side, 3], real), "dim:int[]": [0, 1], "spacing:Tensor[]": axes}
    given |= {"bins:Tensor[]": [make.values(range(side), real) for _ in range(3)]}
    return given | {"spacing:Scalar[]": [2, 2], "bins:int[]": [side] * 3}


@family("_reshape_from_tensor")
def shape_as_tensor(_op: str, side: int, real: torch.dtype) -> Given:
    return {"self": make.uniform([side, 3], real), "shape": torch.tensor([3, side])}


@family("_sobol_engine_(draw|ff|scramble|initialize_state)")
def sobol(op: str, side: int, _real: torch.dtype) -> Given:
    state = aten._sobol_engine_initialize_state_(torch.zeros(side, _SOBOL_BITS).long(), side)
    point = torch.zeros(side).long()
    given = {"self": point if "_ff" in op else state, "quasi": point, "sobolstate": state}
    given["ltm"] = torch.randint(2, (side, _SOBOL_BITS, _SOBOL_BITS)).tril()
    return given | {"dimension": side, "n": 3, "num_generated": 0}


@family("retain_grad")
def with_history(_op: str, side: int, real: torch.dtype) -> Given:
    return {"self": make.uniform([side], real).requires_grad_() * 2}


@family("addmv")
def matrix_vector(_op: str, side: int, real: torch.dtype) -> Given:
    return each("self vec", lambda: make.uniform([side], real)) | {
        "mat": make.uniform([side, side], real)
    }


@family("_foreach_addc(div|mul)")
def foreach_with_factors(_op: str, side: int, real: torch.dtype) -> Given:
    """Factors in a tensor stay on the host."""
    given = each("self tensor1 tensor2", lambda: [make.uniform([side], real) for _ in range(2)])
    return given | {"scalars:Tensor": torch.tensor([0.5, 2], dtype=real)}


@family("searchsorted", "bucketize")
def sorted_boundaries(_op: str, side: int, real: torch.dtype) -> Given:
    given = named("sorted_sequence,boundaries", [make.uniform([side], real).cumsum(0)])
    return given | {"self:Tensor": make.uniform([side], real)}


@family("(lin|log)space", "tri[lu]_indices")
def ranges(_op: str, side: int, real: torch.dtype) -> Given:
    ends = named("start:Tensor end:Tensor", [make.values(0, real), make.values(2, real)])
    return ends | each("steps row col", lambda: side)


@family("_cufft_set_plan_cache_max_size")
def plan_cache(_op: str, _side: int, _real: torch.dtype) -> Given:
    """The limit that it has. A lower one would outlast the case, and make later ones unload
    cuFFT's modules, after which torch.profiler can report an unloaded kernel's name."""
    return {"device_index": 0, "max_size": aten._cufft_get_plan_cache_max_size(0)}


@family("_fft_c2r")
def half_spectrum(_op: str, side: int, real: torch.dtype) -> Given:
    spectrum = torch.fft.rfft(make.uniform([3, side], real))
    return {"self": spectrum, "dim": [1], "normalization": 0, "last_dim_size": side}


@family("stft")
def short_time_spectrum(_op: str, side: int, real: torch.dtype) -> Given:
    given = {"self": make.uniform([8 * side], real), "window": make.uniform([8], real)}
    return given | {"n_fft": 8, "hop_length": 2, "return_complex": True}


def in_a_distributed_context(operator: Any) -> Any:
    """Calls it with the id of a context of distributed autograd."""
    autograd = importlib.import_module("torch.distributed.autograd")
    autograd._init(0)
    with autograd.context() as context:
        return operator(context)


def on_this_thread(operator: Any) -> Any:
    """For a backward pass that has no marker, which other threads would need."""

    def call(*arguments: Any) -> Any:
        with torch.autograd.set_multithreading_enabled(False):
            return operator(*arguments)

    return call
