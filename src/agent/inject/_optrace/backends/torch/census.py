"""Starts `--memory`, and tells the agent what the program uses its blocks for.

A census reads all modules and optimizers. One is taken at the first, second, fourth and so on of
the backward passes, of the optimizers' steps, and of the calls of `optrace.step`. The analysis
infers what lies between.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
import traceback
import weakref
from collections import Counter
from collections.abc import Iterable
from typing import Any

import torch

from _optrace import agent, faults, hooks, keepers, settings
from _optrace.backends.torch import layers
from _optrace.dynamo import hidden
from _optrace.scopes import encode

# Those of `Fact` in src/protocol/records/memory.rs.
_PARAMETER, _BUFFER, _GRADIENT, _STATE, _KEPT, _KEPT_WITH_GRAPH = range(4, 10)
_HOST = 2**32 - 1
_NOT_RECORDED = "memory is not recorded"

# A process that has joined late may be asked for it in any later run.
MAY_BE_WANTED = bool(settings.late) or "memory" in settings.details()

_opening = agent.library.optrace_memory_opening
_describe = agent.library.optrace_describe_block
_describe.argtypes = (*[ctypes.c_uint32] * 2, *[ctypes.c_uint64] * 2, ctypes.c_char_p)
_describe.restype = None
_optimizers: dict[int, weakref.ref[Any]] = {}
# By the window's opening, and the occasion.
_occasions: Counter[tuple[int, str]] = Counter()


def install() -> None:
    if settings.late:
        agent.at_late_start.append(functools.partial(faults.attempt, _start, None))
    else:
        _start()
    agent.at_finish.append(functools.partial(faults.attempt, _take, None))


def _start() -> None:
    if "memory" not in settings.details():
        return
    start = agent.library.optrace_start_memory
    start.restype = ctypes.c_char_p
    if reason := start(hooks.MAY_PATCH):
        agent.problem(f"{_NOT_RECORDED}: {reason.decode()}", lasts=False)
    torch.cuda._lazy_call(functools.partial(faults.attempt, _check_allocator, None))
    _take()


def _check_allocator() -> None:
    backend = torch.cuda.get_allocator_backend()
    is_caching = not any(
        settings.environment().get(f"PYTORCH_NO_{name}_MEMORY_CACHING", "0") != "0"
        for name in ("CUDA", "HIP")
    )
    if backend != "native" or not is_caching:
        text = f"the GPU's {_NOT_RECORDED}, as only torch's own caching allocator reports it"
        agent.problem(text, lasts=False)


def remember(optimizer: Any) -> None:
    key = id(optimizer)
    _optimizers[key] = weakref.ref(optimizer, functools.partial(_optimizers.pop, key))


@hidden
def after_backward(*_args: object, **_kwargs: object) -> None:
    _sometimes("backward")


@hidden
def after_step(*_args: object, **_kwargs: object) -> None:
    _sometimes("step")


@hidden
def after_mark() -> None:
    _sometimes("mark")


@hidden
def _sometimes(occasion: str) -> None:
    if opening := _opening():
        _occasions[opening, occasion] += 1
        if _occasions[opening, occasion].bit_count() == 1:
            faults.attempt(_take, None)


def of_modules(keys: Iterable[int]) -> None:
    """For a model's first call, after which memory may run out before any census."""
    if _opening():
        with torch._C.DisableTorchFunction():
            for module, layer in layers.alive(keys):
                _tell_of_module(module, layer)


def _take() -> None:
    if not _opening():
        return
    with torch._C.DisableTorchFunction():
        parameters: dict[int, tuple[Any, str]] = {}
        for module, layer in layers.alive():
            for parameter in _tell_of_module(module, layer):
                if isinstance(parameter, torch.nn.Parameter):  # others have no `grad`
                    parameters.setdefault(id(parameter), (parameter, layer))
        for reference in list(_optimizers.values()):
            if (optimizer := reference()) is not None:
                _tell_of_optimizer(vars(optimizer), parameters)
        for parameter, layer in parameters.values():
            _tell(_GRADIENT, getattr(parameter, "grad", None), layer)
        _tell_of_keepers()


def _tell_of_module(module: Any, layer: str) -> list[Any]:
    """Gives its parameters. Those of a TorchScript module are in no dictionary."""
    parameters, buffers = (
        list(held.values()) if hasattr(held := vars(module).get(name), "values") else []
        for name in ("_parameters", "_buffers")
    )
    for fact, tensors in ((_PARAMETER, parameters), (_BUFFER, buffers)):
        for tensor in tensors:
            _tell(fact, tensor, layer)
    return parameters


def _tell_of_optimizer(fields: dict[str, Any], parameters: dict[int, tuple[Any, str]]) -> None:
    for group in list(fields.get("param_groups", ())):
        for parameter in list(group.get("params", ())):
            if id(parameter) not in parameters:
                parameters[id(parameter)] = parameter, ""
                _tell(_PARAMETER, parameter, "")
    for parameter, state in list(fields.get("state", {}).items()):
        _, layer = parameters.get(id(parameter), (None, ""))
        for value in keepers.contents(state):
            _tell(_STATE, value, layer)


def _tell_of_keepers() -> None:
    """After an uncaught error, its traceback has the frames that were running."""
    failed = traceback.walk_tb(getattr(sys, "last_traceback", None))
    # With this frame, the list would be in a cycle, and keep all their tensors alive.
    frames = [frame for frame, _ in (*traceback.walk_stack(sys._getframe(1)), *failed)]
    variables: dict[int, tuple[str, object]] = {}
    for found in keepers.find(frames):
        variables.setdefault(id(found[1]), found)  # many statements may add to one
    for label, variable in variables.values():
        for value in keepers.contents(variable):
            if issubclass(type(value), torch.Tensor):
                # Asking a view for its `grad_fn` can make one, or raise.
                _tell(_KEPT_WITH_GRAPH if value.requires_grad else _KEPT, value, label)


def _tell(fact: int, tensor: Any, label: str) -> None:
    if not issubclass(type(tensor), torch.Tensor):
        return
    if hasattr(type(tensor), "__tensor_flatten__"):  # such as a DTensor, which holds its shard
        for name in tensor.__tensor_flatten__()[0]:
            _tell(fact, getattr(tensor, name), label)
        return
    # A sparse tensor has no one block. `data_ptr` would copy a block that is shared until written.
    with contextlib.suppress(RuntimeError):
        if (tensor.is_cuda or tensor.is_cpu) and (address := torch._C._data_address(tensor)):
            # A late start has not seen the older blocks being allocated.
            size = _older_size(fact, tensor) if settings.late else 0
            place = tensor.get_device() if tensor.is_cuda else _HOST
            _describe(fact, place, address, size, encode(label))


def _older_size(fact: int, tensor: Any) -> int:
    """A storage that cannot be resized may be NumPy's, but a model's is usually a mapped file."""
    storage = tensor.untyped_storage()
    is_a_models = tensor.is_cpu and fact in (_PARAMETER, _BUFFER)
    return storage.nbytes() if is_a_models or storage.resizable() else 0
