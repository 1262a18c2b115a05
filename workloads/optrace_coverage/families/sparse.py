"""Sparse, nested and mkldnn layouts."""

from __future__ import annotations

import re

import torch

from optrace_coverage import make
from optrace_coverage.families.registry import Given, aten, each, family, named


def _coo(side: int, real: torch.dtype) -> torch.Tensor:
    return make.uniform([side, side], real).to_sparse()


@family(
    "_?coalesce",
    "to_dense",
    "_?(indices|values)_copy",
    "_sparse_broadcast_to_copy",
    "_?sparse_coo_tensor(_unsafe|_with_dims_and_tensors)?",
    "_validate_sparse_coo_tensor_args",
)
def coordinates(op: str, side: int, real: torch.dtype) -> Given:
    matrix = _coo(side, real)
    given = {"indices": matrix.indices(), "values": matrix.values(), "size": [side, side]}
    if "coalesce" in op:  # with every element twice, so that there is something to do
        twice = (matrix.indices().repeat(1, 2), matrix.values().repeat(2))
        matrix = torch.sparse_coo_tensor(*twice, matrix.shape)
    if op == "to_dense":
        return {"self": matrix}
    if "broadcast" in op:
        given["size"] = [2, side, side]
    given |= {"layout": torch.sparse_coo, "dtype": real, "sparse_dim": 2, "dense_dim": 0}
    return given | {"self": matrix}


@family(
    "(crow|col|ccol|row)_indices(_copy)?",
    r"(_|_validate_)?sparse_(csr|csc|bsr|bsc|compressed)_tensor.*",
    "_convert_indices_from_(coo_to_csr|csr_to_coo)",
)
def compressed(op: str, side: int, real: torch.dtype) -> Given:
    by_column = bool(re.search("ccol|^row|[cb]sc", op))
    blocks = (2, 2) if re.search("bs[rc]", op) else None
    layout = getattr(torch, f"sparse_{'b' if blocks else 'c'}s{'c' if by_column else 'r'}")
    size = [2 * side, 2 * side]
    matrix = make.uniform(size, real).to_sparse(layout=layout, blocksize=blocks)
    if by_column:
        parts = [matrix.ccol_indices(), matrix.row_indices()]
    else:
        parts = [matrix.crow_indices(), matrix.col_indices()]
    names = "crow_indices,ccol_indices,compressed_indices col_indices,row_indices,plain_indices"
    given = named(names, parts) | {"self": matrix, "values": matrix.values(), "size": size}
    given |= {"nnz": side, "dense_dim": 0, "blocksize": [], "index_dtype": torch.int64}
    if "coo_to_csr" in op:
        given |= {"self": make.values(range(side)), "size": side}
    return given | {"layout": layout, "dtype": real}


@family("sspaddmm", "_sparse_addmm", "_sparse_mm", "smm", "hspmm", "_sparse_sparse_matmul")
def products(op: str, side: int, real: torch.dtype) -> Given:
    given = each("self mat1 sparse other", lambda: _coo(side, real))
    given |= each("mat2 dense", lambda: make.uniform([side, side], real))
    if op == "_sparse_mm":
        given |= {"sparse": given["sparse"].to_sparse_csr(), "reduce": "sum"}
    if op == "_sparse_addmm":
        given["self"] = make.uniform([side, side], real)
    return given


@family("_nested_view_from_buffer(_copy)?")
def nested_buffer(_op: str, side: int, real: torch.dtype) -> Given:
    layout = [torch.tensor(each) for each in ([[side], [side]], [[1], [1]], [0, side])]
    given = named("nested_size nested_strides offsets", layout)
    return given | {"self": make.uniform([2 * side], real)}


@family("_jagged_to_padded_dense_forward", "_padded_dense_to_jagged_forward")
def jagged(_op: str, side: int, real: torch.dtype) -> Given:
    given = {"values": make.uniform([side + 2, 8], real), "dense": make.uniform([2, side, 8], real)}
    offsets = [make.values([0, 2, side + 2])]
    return given | {"offsets": offsets, "max_lengths": [side], "total_L": side + 2}


@family("_nested_tensor_from_mask(_left_aligned)?")
def nested_from_mask(_op: str, side: int, real: torch.dtype) -> Given:
    mask = make.values([[True] * side, [True] + [False] * (side - 1)], torch.bool)
    return {"t": make.uniform([2, side, 8], real), "mask": mask}


@family("_mkldnn_(reshape|transpose)", "mkldnn_linear.*")
def mkldnn(op: str, side: int, real: torch.dtype) -> Given:
    given = each("self input grad_output", lambda: make.uniform([side, side], real).to_mkldnn())
    weight = make.uniform([side, side], real)
    given["weight"] = weight if "backward" in op else weight.to_mkldnn()
    given |= {"shape": [side * side], "dim0": 0, "dim1": 1, "input_size": [side, side]}
    return given | {"output_mask": [True] * 3, "bias_defined": True}


@family("_cslt_.*", "_to_sparse_semi_structured", "_sparse_semi_structured_(tile|apply.*)")
def two_of_four(op: str, _side: int, _real: torch.dtype) -> Given:
    dense = make.uniform([128, 128], torch.float16)
    pruned = dense * make.values([1, 1, 0, 0] * 32, torch.float16)
    if "apply" in op:
        return {"input": dense, "thread_masks": aten._sparse_semi_structured_tile(dense)[-1]}
    if "_mm" not in op:
        return {"input": pruned, "dense": pruned}
    return {"compressed_A": aten._cslt_compress(pruned), "dense_B": dense}


@family("_nested_from_padded")
def nested_from_padded(_op: str, side: int, real: torch.dtype) -> Given:
    sizes = torch.tensor([[side, 8], [2, 8]])
    return {"padded": make.uniform([2, side, 8], real), "cpu_nested_shape_example": sizes}
