"""Seeded inputs. Values are drawn on the CPU, so that a seed means the same on every device."""

from __future__ import annotations

import contextlib
import functools
import tempfile
import zlib
from collections.abc import Iterator, Sequence
from typing import IO, Any

import torch
from torch import Tensor

device = torch.device("cpu")
_draws_on_the_device = False


def use_device(name: str) -> None:
    global device
    device = torch.device(name)


def reseed(seed: int, case: str) -> None:
    value = zlib.crc32(f"{seed} {case}".encode())
    torch.default_generator.manual_seed(value)  # many times faster than torch.manual_seed
    if device.type == "cuda":
        torch.cuda.init()
        torch.cuda.default_generators[0].manual_seed(value)


@contextlib.contextmanager
def drawing_on_the_device() -> Iterator[None]:
    """For variants, whose inputs can be large, and of any type."""
    global _draws_on_the_device
    _draws_on_the_device = True
    try:
        yield
    finally:
        _draws_on_the_device = False


def _drawn_on_the_device(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    drawn = torch.empty(shape, dtype=dtype, device=device)
    if dtype.is_floating_point or dtype.is_complex:
        return drawn.uniform_(0.1, 0.9)
    return drawn.random_(0, 2) if dtype == torch.bool else drawn.random_(1, 4)


def uniform(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """Values in [0.1, 0.9), which most functions accept: logarithms, probabilities, divisors."""
    if _draws_on_the_device and (dtype.itemsize > 1 or dtype == torch.bool):
        return _drawn_on_the_device(shape, dtype)
    drawn = torch.rand(shape, dtype=dtype if dtype.is_complex else torch.float32)
    return (drawn * 0.8 + 0.1).to(device, dtype)


def integers(shape: Sequence[int], low: int, high: int, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.randint(low, high, tuple(shape)).to(device, dtype)


def booleans(shape: Sequence[int]) -> Tensor:
    """Random, but never all false, so that a mask selects something."""
    drawn = torch.rand(shape) < 0.5
    drawn.view(-1)[0] = True
    return drawn.to(device)


def values(numbers: object, dtype: torch.dtype = torch.int64) -> Tensor:
    return torch.tensor(numbers, dtype=dtype).to(device)


def empty(shape: Sequence[int], dtype: torch.dtype = torch.float32) -> Tensor:
    """For `out=`. It is zeroed, as some operators read their output."""
    return torch.zeros(shape, dtype=dtype).to(device)


def like(result: Any) -> Any:
    """For `out=`: a copy of what the operator's functional form returned."""
    if isinstance(result, (list, tuple)):
        return [like(each) for each in result]
    if not isinstance(result, Tensor):
        return empty([0])
    return result.detach().clone()


def positive_definite(size: int, dtype: torch.dtype = torch.float32) -> Tensor:
    drawn = torch.rand(size, size)
    return (drawn @ drawn.T + size * torch.eye(size)).to(device, dtype)


def sparse(shape: Sequence[int], layout: torch.layout = torch.sparse_coo) -> Tensor:
    return uniform(shape).to_sparse(layout=layout)


def quantized(shape: Sequence[int]) -> Tensor:
    return torch.quantize_per_tensor(uniform(shape), 0.1, 0, torch.quint8)


def nested(shape: Sequence[int]) -> Tensor:
    return torch.nested.nested_tensor([uniform(shape), uniform(shape)])


@functools.cache
def scratch_file() -> IO[bytes]:
    """A file of zeros that an operator may map, and that goes with this process."""
    file = tempfile.NamedTemporaryFile(buffering=0)  # noqa: SIM115
    file.write(bytes(4096))
    return file
