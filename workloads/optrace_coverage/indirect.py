"""Recipes for the overloads that `torch.ops` alone cannot call.

It cannot pass the names of dimensions, so those overloads go through their public functions. A few
others work only in one of autograd's modes.
"""

from __future__ import annotations

import re

from optrace_coverage.overload import OMIT, Overload, Parameter, Recipe

_SQUARE = "make.uniform([SIDE, SIDE], REAL)"
_NAMED = f"{_SQUARE}.rename('A', 'B')"
# By a parameter's name, or by its name and its type. Of the rest, each keeps its default.
_VALUES = {
    "self": _NAMED,
    "tensors": f"[{_NAMED} for _ in range(2)]",
    "dim dim0 dim1 start_dim": "'A'",
    "dim2 end_dim transpose:dim1": "'B'",
    "dim:str[]": "['A']",
    "dims": "['A', 'B']",
    "outdim out_dim": "'C'",
    "start_dim:int": "0",
    "end_dim:int k index:int value:Scalar correction": "1",
    "index": "make.integers([SIDE], 0, SIDE)",
    "source src": _SQUARE,
    "value": "make.uniform([], REAL)",
    "p": "2",
    "sizes": "[1, SIDE]",
    "names": "['C', 'D']",
    "unbiased stable norm:keepdim": "True",
}
_VALUE_OF = {key: value for keys, value in _VALUES.items() for key in keys.split()}
_FUNCTIONS = {
    "norm": "torch._VF.norm",  # torch.norm would call linalg's
    "_sparse_softmax": "torch.sparse.softmax",
    "_sparse_log_softmax": "torch.sparse.log_softmax",
}
# These methods take each name as an argument of its own.
_SPREAD = {
    "align_to.default": "'B', 'A'",
    "align_to.ellipsis_idx": "'B', ...",
    "refine_names.default": "'A', 'B'",
}
_METHODS = re.compile(r".*_|size|stride")

_INFERRED = "torch.inference_mode()(make.uniform)([SIDE], REAL)"
# For each operator: what wraps it, and its inputs.
_MODES = {
    "_fw_primal_copy": ("torch.inference_mode()", [_INFERRED, "0"]),
    "_make_dual_copy": ("torch.inference_mode()", [_INFERRED, _INFERRED, "0"]),
    "_make_dual": ("torch.autograd.forward_ad.dual_level()", [_SQUARE, _SQUARE, "0"]),
    "_thnn_fused_lstm_cell_backward": (
        "torch.no_grad()",
        [*[_SQUARE] * 4, "make.uniform([SIDE, 4 * SIDE], REAL)", "True"],
    ),
}


def recipe(overload: Overload) -> Recipe | None:
    if overload.namespace != "aten":
        return None
    if any(map(_takes_names, overload.parameters)):
        return _with_names(overload)
    if overload.packet == "get_gradients":
        return Recipe((), "aten.get_gradients.default", "families.tensors.in_a_distributed_context")
    if overload.packet == "_backward":  # the forward pass must be in the measured round too
        function = "families.tensors.on_this_thread(aten._backward.default)"
        return Recipe((f"leaf = {_SQUARE}.requires_grad_()",), "leaf.sum(), [leaf]", function)
    if overload.packet not in _MODES:
        return None
    wrapper, values = _MODES[overload.packet]
    plain = overload.recipe([*values, *[_INFERRED] * (overload.variant == "out")])
    function = f"{wrapper}(aten.{overload.packet}.{overload.variant})"
    return Recipe(plain.inputs, plain.call, function)


def _takes_names(parameter: Parameter) -> bool:
    is_a_dimension = re.fullmatch(r"dim\d?|dims|names|order|(start|end|out)_dim", parameter.name)
    return bool(is_a_dimension) and parameter.kind.startswith("str") and not parameter.optional


def _with_names(overload: Overload) -> Recipe:
    packet = overload.packet
    if names := _SPREAD.get(f"{packet}.{overload.variant}"):
        return Recipe((f"self = {_NAMED}",), f"self, {names}", f"torch.Tensor.{packet}")
    function = f"torch.Tensor.{packet}" if _METHODS.fullmatch(packet) else f"torch.{packet}"
    function = _FUNCTIONS.get(packet, function)
    plain = overload.recipe([_value(packet, each) for each in overload.parameters])
    if not any(each.is_out for each in overload.parameters):
        return Recipe(plain.inputs, plain.call, function)
    returned = f"returned = {function}({plain.call})"
    several = sum(each.is_out for each in overload.parameters) > 1
    out = "out = tuple(make.like(returned))" if several else "out = make.like(returned)"
    return Recipe((*plain.inputs, returned, out), f"{plain.call}, out=out", function)


def _value(packet: str, parameter: Parameter) -> str:
    name = parameter.name
    if name == "self" and packet.startswith("_sparse"):
        return "make.sparse([SIDE, SIDE]).rename_('A', 'B')"
    if name == "dtype" and not parameter.has_default:
        return "REAL"
    keys = (f"{packet}:{name}", f"{name}:{parameter.kind}", name)
    return next((_VALUE_OF[key] for key in keys if key in _VALUE_OF), OMIT)
