"""What the workload must do by itself for a profiler other than optrace."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def emit_nvtx(range_name: str) -> Iterator[None]:
    """Has ncu profile one measured round, with PyTorch's NVTX ranges."""
    with torch.cuda.profiler.profile(), torch.autograd.profiler.emit_nvtx():
        # As in the reference: with this flag set, compiled code emits further ranges.
        torch.autograd.profiler._set_is_profiler_enabled(False)
        # A pushed range is its thread's alone, and would not reach autograd's.
        started = torch.cuda.nvtx.range_start(range_name)
        try:
            yield
        finally:
            torch.cuda.nvtx.range_end(started)


@contextlib.contextmanager
def roctx_range(name: str) -> Iterator[None]:
    """rocprof-compute does not hear `record_function`. Its injector has loaded ROCm's module."""
    roctx = importlib.import_module("roctx")
    roctx.rangePush(name)
    try:
        yield
    finally:
        roctx.rangePop()
