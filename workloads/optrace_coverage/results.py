"""Sums up what a case computed, so that runs with and without a profiler can be compared."""

from __future__ import annotations

import array
import ctypes
import math
import operator
import struct
import sys
import zlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

# The sums are over at most this many of a tensor's values. The checksum covers all.
SAMPLED = 1024
_WEIGHTS = [math.sin(index + 1) for index in range(2 * SAMPLED)]
_LETTERS = {
    torch.float16: "e",
    torch.bfloat16: "H",
    torch.float32: "f",
    torch.float64: "d",
    torch.complex32: "e",
    torch.complex64: "f",
    torch.complex128: "d",
}

_kept: list[object] = []
_digested: list[dict[str, Any]] = []


def keep(*values: object) -> None:
    """Makes these the round's results, with their gradients. It runs no operator."""
    _kept.extend(values)


def keep_call(returned: object) -> None:
    """An operator that returns nothing works on its arguments, which are its caller's variables."""
    _kept.append(list(sys._getframe(1).f_locals.values()) if returned is None else returned)


def keep_digest(value: object) -> None:
    """Sums it up at once, so that its memory can go."""
    with torch.no_grad():
        _digested.extend(map(_describe, _leaves(value)))


def forget() -> None:
    _kept.clear()
    _digested.clear()


def digest() -> list[dict[str, Any]]:
    with torch.no_grad():
        return _digested + [_describe(value) for value in _leaves(_kept)]


def _leaves(value: object) -> Iterator[object]:
    if isinstance(value, (list, tuple)):
        for each in value:
            yield from _leaves(each)
    elif isinstance(value, Tensor):
        yield from _parts(value)
        if value.is_leaf and value.grad is not None:
            yield from _parts(value.grad)
    elif isinstance(value, (int, float, complex, str, torch.dtype)):
        yield value


def _parts(tensor: Tensor) -> list[Tensor]:
    """Dense tensors that hold its values. A sparse one's indices may be wild, so none is used."""
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_quantized:
        return [tensor.int_repr()]
    if tensor.is_mkldnn:
        return [tensor.to_dense()]
    if tensor.is_sparse:
        return [tensor._indices(), tensor._values()]
    return [tensor if tensor.layout == torch.strided else tensor.values()]


def _describe(value: object) -> dict[str, Any]:
    if not isinstance(value, Tensor):
        return {"form": type(value).__name__, "checksum": zlib.crc32(repr(value).encode())}
    form = f"{str(value.dtype).removeprefix('torch.')}{list(value.shape)}"
    try:
        data = _bytes(value)
    except (RuntimeError, NotImplementedError):
        return {"form": form}
    described = {"form": form, "checksum": zlib.crc32(data)}
    return described | _sums(data, value.dtype) if value.dtype in _LETTERS else described


def _bytes(tensor: Tensor) -> bytes:
    if tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg()
    if not tensor.is_cpu:
        tensor = tensor.cpu()
    tensor = tensor.contiguous()
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes) if tensor.data_ptr() else b""


def _sums(data: bytes, dtype: torch.dtype) -> dict[str, Any]:
    letter = _LETTERS[dtype]
    words = array.array({2: "H", 4: "I", 8: "Q"}[struct.calcsize(letter)], data)
    words = words[:: max(1, len(words) // SAMPLED)]
    if dtype == torch.bfloat16:  # the upper half of a float32
        letter, data = "f", struct.pack(f"{len(words)}I", *map((1 << 16).__mul__, words))
    else:
        data = words.tobytes()
    values = struct.unpack(f"{len(words)}{letter}", data)
    # A sum of larger ones could overflow, which JSON cannot say.
    plain = list(filter((1e300).__gt__, filter((-1e300).__lt__, values)))
    sums = [sum(map(abs, plain)), sum(map(operator.mul, plain, _WEIGHTS))]
    return {"sums": sums, "not_finite": len(values) - len(plain)}
