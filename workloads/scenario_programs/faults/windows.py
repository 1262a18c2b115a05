"""A window must hold all of its part of a job, and nothing else."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence

import torch
from torch import nn
from torch.profiler import record_function

from scenario_programs.faults.statement import (
    Ranges,
    Statement,
    fault,
    launches,
    ones,
    say,
    synchronize,
)

_PATIENCE_S = 120


def _stage(name: str, is_recorded: bool) -> list[Ranges]:
    """A forward and a backward pass, in a range of this name."""
    with record_function(name):
        nn.Tanh()(ones().requires_grad_()).sum().backward()
    synchronize()
    if not is_recorded:
        return [Ranges(name, 0)]
    forward = "nn.Module.Tanh.forward / aten::tanh"
    engine = "torch.Tensor.backward / autograd::engine::evaluate_function: TanhBackward0"
    return [
        Ranges(name, 1),
        launches(f"{name} / {forward}", 1),
        launches(f"{name} / {engine} / {forward} / TanhBackward0", 1),
    ]


def _train(steps: int, recorded: Sequence[int], flags: str, slow: int = 0) -> Statement:
    """Steps count from 1. The slow one takes far longer than all before it together."""
    weight, ranges = torch.zeros(1), []
    weight.grad = torch.ones(1)
    optimizer, began = torch.optim.SGD([weight], lr=1), time.monotonic()
    for step in range(1, steps + 1):
        ranges += _stage(f"step {step}", is_recorded=step in recorded)
        if step == slow:
            time.sleep(0.1 + time.monotonic() - began)
        optimizer.step()
    say(int(weight))
    ranges.append(Ranges("optimizer.SGD.step", len(recorded)))
    return Statement(ranges, output=[str(-steps)], flags=flags.split())


@fault()
def step_window() -> Statement:
    return _train(9, [4, 5, 6, 7], "--skip-steps 3 --steps 4")


@fault()
def one_step_in_three() -> Statement:
    """It has too few steps for any to count as slow."""
    return _train(7, [3, 6], "--every 3")


@fault()
def slow_step() -> Statement:
    return _train(9, [7, 8, 9], "--every 100", slow=6)


@fault()
def second_optimizer() -> Statement:
    """One optimizer makes five steps and lives on. The next one's first is part of the sixth."""
    first, second = (torch.optim.SGD([torch.zeros(1)]) for _ in range(2))
    ranges = []
    for step in range(1, 11):
        ranges += _stage(f"step {step}", is_recorded=step in (8, 9))
        (first if step <= 5 else second).step()
    return Statement(ranges, flags=["--skip-steps", "6", "--steps", "2"])


@fault(needs_a_gpu=True)
def late_graph() -> Statement:
    """A graph is captured in the window, and first replayed after it."""
    x, graph = ones(), torch.cuda.CUDAGraph()
    optimizer = torch.optim.SGD([torch.zeros(1)])
    with torch.cuda.graph(graph), record_function("captured"):
        x.neg_()
    x.abs_()
    optimizer.step()
    for _ in range(5):
        graph.replay()
    ranges = [Ranges("captured / aten::neg_", 1, kernels=0), launches("aten::abs_", 1)]
    return Statement(ranges, flags=["--steps", "1"])


@fault(needs_a_gpu=True)
def early_graph() -> Statement:
    """A graph is captured before the window opens, and replayed in it and around it."""
    x, graph, layer = ones(), torch.cuda.CUDAGraph(), nn.Tanh()
    optimizer = torch.optim.SGD([torch.zeros(1)])
    layer(x)
    with torch.cuda.graph(graph), record_function("captured"):
        layer(x.view(2, 2))
    for step in range(6):
        # CUPTI can give the last recorded replay the end of a later one.
        time.sleep(0.1 * (step > 3))
        graph.replay()
        optimizer.step()
    ranges = [
        Ranges("captured / nn.Module.Tanh.forward / aten::tanh", 1, kernels=3),
        Ranges("captured / aten::view", 0),
    ]
    flags = ["--skip-steps", "1", "--steps", "3"]
    return Statement(ranges, flags=flags, most_kernel_ns=95_000_000)


@contextlib.contextmanager
def _attached(knock: str) -> Iterator[None]:
    """The window is known to be open once the trace shows a range that was made for the purpose."""
    if not (given := os.environ.get("OPTRACE_SCENARIO_PROFILER")):
        yield
        return
    *optrace, out = json.loads(given)
    attach = subprocess.Popen([*optrace, "attach", str(os.getpid()), "--duration", "3600"])
    analyze, deadline = [*optrace, "analyze", out], time.monotonic() + _PATIENCE_S
    try:
        while knock.encode() not in subprocess.run(analyze, capture_output=True).stdout:
            if attach.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("`attach` opened no window")
            with record_function(knock):
                time.sleep(0.2)
        yield
    finally:
        attach.send_signal(signal.SIGINT)
    if status := attach.wait(_PATIENCE_S):
        raise RuntimeError(f"`attach` ended with {status}")


@fault()
def attach() -> Statement:
    """A job in standby is attached to twice."""
    ranges = _stage("before", is_recorded=False)
    for turn in ("first", "second"):
        with _attached(knock=f"{turn}_knock"):
            ranges += _stage(f"{turn} window", is_recorded=True)
        ranges += _stage(f"after the {turn}", is_recorded=False)
    return Statement(ranges, flags=["--standby"])
