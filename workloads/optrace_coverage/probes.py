"""The cases that every process runs, whatever the sample."""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from optrace_coverage import driver, lines, log, machine, make, marks
from optrace_coverage.results import keep
from optrace_coverage.running import Rounds, synchronize

TIMING = "probe.timing"
HOST_NS = 2_000_000
STALL_S = 0.015
KERNEL_NS = (100_000, 300_000, 1_000_000)
PACE_STEPS = 16
_RULER = "def f(a, b):\n for i in a:\n  if i > b: yield {i: [a, b]}"

_operators = torch.library.Library("optrace", "DEF")
_spun = (0, 0)


def backward(rounds: Rounds) -> None:
    """Every process starts and ends with this, so the gates see a backward pass and a kernel."""
    weight = make.uniform([4, 4]).requires_grad_()
    weight.register_hook(lines.follow_this_thread)
    for measured in rounds:
        with measured:
            (weight * weight).sum().backward()
        keep(weight)


def timing(rounds: Rounds) -> None:
    """Ranges of each kind, kernels and a stall, all of known length, and then the pace."""
    _operators.define("spin() -> ()")
    _operators.impl("spin", _spin, "CompositeExplicitAutograd")
    module, x, long = Spin(), make.uniform([4]).requires_grad_(), torch.rand(1 << 19)
    for measured in rounds:
        with measured:
            with marks.timed("optrace.range"):
                _spin()
            _time("optrace::spin", torch.ops.optrace.spin)
            _time("nn.Module.Spin.forward", module)
            SpinBack.apply(x).sum().backward()
            # One of torch's own leaves no place for a reading inside it.
            _time("aten::erfinv_", long.mul_(0.5).erfinv_, spins=False)
            if driver.is_in_use():
                _spin_on_the_gpu()
            if machine.lets_threads_be_sampled():
                _stall()
    log.report["pace"] = pace()


def _spin() -> None:
    global _spun
    began = log.clock()
    while (now := log.clock()) < began + HOST_NS:
        pass
    _spun = began, now


def _stall() -> None:
    log.report["stall"] = f"{__name__.replace('.', '/')}.py:{sys._getframe().f_lineno + 1}"
    time.sleep(STALL_S)
    marks.instant("optrace.after a stall")


def _time(name: str, call: Callable[[], object], spins: bool = True) -> None:
    before = log.clock()
    call()
    marks.say_when(name, (before, log.clock()), _spun if spins else None)


class Spin(nn.Module):  # type: ignore[misc]
    def forward(self) -> None:
        _spin()


class SpinBack(torch.autograd.Function):  # type: ignore[misc]
    """On a GPU, its backward runs on autograd's thread."""

    @staticmethod
    def forward(_context: object, x: Tensor) -> Tensor:
        return x * 2

    @staticmethod
    def backward(_context: object, gradient: Tensor) -> Tensor:
        with marks.timed("optrace.range in backward"):
            _spin()
        return gradient * 2


@functools.cache
def _side_stream() -> Any:
    return torch.cuda.Stream()


def _spin_on_the_gpu() -> None:
    readings = make.empty([len(KERNEL_NS), 2], torch.int64)
    streams = [torch.cuda.default_stream(), _side_stream()]
    log.report["spin_kernel"] = driver.spin_kernel()
    for index, length in enumerate(KERNEL_NS):
        synchronize()
        with marks.new_range("optrace.spin"):
            driver.spin(length, readings.data_ptr() + 16 * index, streams[index % 2].cuda_stream)
    synchronize()
    for pair in readings.tolist():
        log.add("spins", pair)


def pace() -> tuple[int, int]:
    """The host's nanoseconds for the quickest of some small training steps, and for the quickest of
    a task between them that no profiler sees, which tells how fast the processor was.

    The steps use no cuBLAS, whose first call would then be missing from its case.
    """
    model = nn.Sequential(nn.LayerNorm(8), nn.Tanh()).to(make.device)
    x, steps, rulers = make.uniform([4, 8]), [], []
    # Waking autograd's thread takes longer than a profiler adds, and varies more.
    with torch.autograd.set_multithreading_enabled(False):
        for _ in range(PACE_STEPS):
            began = log.clock()
            model(x).sum().backward()
            steps.append(log.clock() - began)
            # The first runs in the caches that the step and its profiler have left.
            for _ in range(3):
                began = log.clock()
                compile(_RULER, "ruler", "exec")
                rulers.append(log.clock() - began)
    return min(steps), min(rulers)
