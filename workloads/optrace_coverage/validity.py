"""Tells a valid call from one that torch merely accepts. Run it in a process that may die."""

from __future__ import annotations

import ctypes
import functools
import mmap
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

import torch
from torch import Tensor

from optrace_coverage import families, make
from optrace_coverage.overload import Overload, Recipe
from optrace_coverage.running import WARM_UPS

# A stray access further than this from a tensor could land on other memory, and go unseen.
FENCE_BYTES = 256 * mmap.PAGESIZE
_NO_ACCESS = 0
_SCOPE: dict[str, Any] = {
    "torch": torch,
    "aten": torch.ops.aten,
    "make": make,
    "families": families,
}
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True)
class Variant:
    side: int
    dtype: str


class EmptyResultError(Exception):
    """The call was accepted, but had no work to do."""


def arguments(recipe: Recipe, variant: Variant) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Makes the inputs as the workload will."""
    scope: dict[str, Any] = _SCOPE | {"SIDE": variant.side, "REAL": getattr(torch, variant.dtype)}
    for statement in (*recipe.inputs, f"_made = (lambda *a, **k: (a, k))({recipe.call})"):
        exec(_compiled(statement), scope)
    made: tuple[tuple[Any, ...], dict[str, Any]] = scope["_made"]
    return made


def _function(overload: Overload, recipe: Recipe) -> Any:
    return eval(recipe.function, dict(_SCOPE)) if recipe.function else overload.function


@functools.cache
def _compiled(statement: str) -> CodeType:
    return compile(statement, "<recipe>", "exec")


def check(overload: Overload, recipe: Recipe, variant: Variant) -> None:
    """Raises, or kills the process, unless the call does work and stays inside its inputs."""
    # As often as the workload will: damage may not show the first time.
    for round_ in range(WARM_UPS + 1):
        make.reseed(round_, overload.name)
        if round_ < 2 or make.device.type != "cpu":
            plain, named = arguments(recipe, variant)
            _refuse_other_device(overload, list(_tensors([plain, *named.values()])))
            results = list(_tensors(_function(overload, recipe)(*plain, **named)))
        else:
            _call_fenced(overload, recipe, variant, at_end=round_ == 2)
    if results and not any(each.numel() for each in results):
        raise EmptyResultError("its result is empty, so it does no work")


def _refuse_other_device(overload: Overload, inputs: list[Tensor]) -> None:
    """With every input on the host, a call would dodge the kernel that it has for the GPU."""
    devices = {each.device.type for each in inputs}
    if devices and make.device.type not in devices and overload.has_kernel_for(make.device):
        raise ValueError(f"none of its inputs is on the device {make.device}")


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for each in value:
            yield from _tensors(each)


def _call_fenced(overload: Overload, recipe: Recipe, variant: Variant, at_end: bool) -> None:
    def call(with_outputs: bool) -> None:
        plain, named = arguments(recipe, variant)
        for position, parameter in enumerate(overload.parameters):
            value = plain[position] if position < len(plain) else named.get(parameter.name)
            # Packed weights are C++ objects in the guise of tensors, and cannot be moved.
            if not parameter.name.startswith("packed") and (
                with_outputs or not parameter.is_written
            ):
                for tensor in _tensors(value):
                    fence(tensor, at_end)
        _function(overload, recipe)(*plain, **named)

    try:
        call(with_outputs=True)
    except RuntimeError as error:
        # Fenced memory cannot grow. An operator that resizes an output knows its size.
        if "not resizable" not in str(error):
            raise
        call(with_outputs=False)


def fence(tensor: Tensor, at_end: bool) -> None:
    """Moves a dense tensor's data to where the byte after it, or before it, cannot be touched."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        return
    if tensor.device.type != "cpu" or tensor._is_zerotensor() or not tensor.numel():
        return
    old = tensor.untyped_storage()
    size = old.nbytes()
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, FENCE_BYTES + room + FENCE_BYTES, flags=mmap.MAP_PRIVATE)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for start in (base, base + FENCE_BYTES + room):
        if _libc.mprotect(ctypes.c_void_p(start), ctypes.c_size_t(FENCE_BYTES), _NO_ACCESS):
            raise OSError(ctypes.get_errno(), "mprotect failed")
    offset = FENCE_BYTES + (room - size) * at_end
    new = torch.frombuffer(memory, dtype=torch.uint8, count=size, offset=offset).untyped_storage()
    new.copy_(old)
    names = tensor.names if getattr(tensor, "has_names", bool)() else None
    with torch.inference_mode() if tensor.is_inference() else torch.no_grad():
        if names:
            tensor.rename_(None)
        tensor.set_(new, tensor.storage_offset(), tensor.shape, tensor.stride())
        if names:
            tensor.rename_(*names)
