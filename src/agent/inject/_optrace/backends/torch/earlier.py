"""Does what the hooks would have done, for all that the program made before a late start."""

from __future__ import annotations

import sys
from types import FunctionType

import torch

from _optrace import heap, hooks
from _optrace.backends.torch import census, layers, markers, roles


def models() -> None:
    """Takes the modules, the optimizers, and the functions that `torch.compile` has returned."""
    compiles = hooks.MAY_PATCH and "torch._dynamo.eval_frame" in sys.modules
    for found in heap.instances(torch.nn.Module, torch.optim.Optimizer, *[FunctionType] * compiles):
        if issubclass(type(found), torch.optim.Optimizer):
            census.remember(found)
        elif not issubclass(type(found), FunctionType):
            layers.remember(found)
        elif found.__code__.co_filename.endswith("_dynamo/eval_frame.py"):
            _mark_if_compiled(found)


def _mark_if_compiled(function: FunctionType) -> None:
    """`torch.compiler.disable` makes such wrappers too, and so does a compiled module."""
    facts = vars(function)
    original = facts.get("_torchdynamo_orig_callable")
    inner = getattr(original, "__wrapped__", original)
    is_modules = issubclass(type(getattr(inner, "__self__", inner)), torch.nn.Module)
    if "get_compiler_config" in facts and not facts.get("_torchdynamo_disable") and not is_modules:
        markers.mark_compiled(function, original)


def optimizers() -> None:
    for kind in heap.classes(torch.optim.Optimizer):
        if getattr(vars(kind).get("step"), "hooked", False):
            markers.mark_optimizer(kind)


def role() -> None:
    distributed = torch.distributed
    if distributed.is_available() and distributed.is_initialized():
        roles.note_rank()
    if torch.utils.data.get_worker_info() is not None:
        roles.note_worker()


INSTALLERS = (models, optimizers, role)
