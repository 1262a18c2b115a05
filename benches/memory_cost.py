"""Measures what `--memory` adds, beside torch.profiler's `profile_memory`. It needs the wheel.

    python benches/memory_cost.py [--device cuda] [--rounds N]

One process records in each of the four ways in turn. A figure is the median over the rounds, of
the difference between two ways' quickest turns. It exits with 1 if optrace adds more than a
quarter of what torch.profiler adds while it records.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from statistics import median
from typing import Any

import torch
from torch import nn

import optrace

_TURNS, _MOST = 30, 0.25
# A step, and how many make a turn.
Workloads = dict[str, tuple[Callable[[], object], int]]


def _workloads(device: str) -> Workloads:
    with torch.device(device):
        small, batch = torch.ones(4), torch.randn(2, 4, 16)
        layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
        model = nn.TransformerEncoder(layer, 2)
    optimizer = torch.optim.AdamW(model.parameters())

    def train() -> None:
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    return {"an operator with a new result": (small.neg, 300), "a training step": (train, 1)}


def _time(recording: AbstractContextManager[Any], step: Callable[[], object], calls: int) -> Any:
    """A step's nanoseconds in the quickest turn, and its share of the time that stopping takes."""
    turns = []
    with recording:
        for _ in range(_TURNS):
            start = time.perf_counter_ns()
            for _ in range(calls):
                step()
            turns.append(time.perf_counter_ns() - start)
        start = time.perf_counter_ns()
    return min(turns) / calls, (time.perf_counter_ns() - start) / calls / _TURNS


def _optrace(step: Callable[[], object], calls: int, memory: bool) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        return _time(optrace.profile(folder, memory=memory), step, calls)


def _torch(step: Callable[[], object], calls: int, memory: bool) -> Any:
    host = [torch.profiler.ProfilerActivity.CPU]
    return _time(torch.profiler.profile(activities=host, profile_memory=memory), step, calls)


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()
    torch.set_num_threads(1)
    is_missed = False
    for name, (step, calls) in _workloads(options.device).items():
        _optrace(step, calls, memory=True)
        added: dict[Any, list[tuple[float, float]]] = {_optrace: [], _torch: []}
        for turn in range(options.rounds):
            for way, all_added in added.items():
                times = {it: way(step, calls, it) for it in (turn % 2 == 0, turn % 2 == 1)}
                all_added.append(
                    (times[True][0] - times[False][0], times[True][1] - times[False][1])
                )
        ours, theirs = ([*map(median, zip(*it, strict=True))] for it in added.values())
        print(
            f"{name}: optrace adds {ours[0]:.0f} ns and then {ours[1]:.0f} as it stops, "
            f"and torch.profiler {theirs[0]:.0f} and {theirs[1]:.0f}; "
            f"the ratio is {ours[0] / theirs[0]:.2f}, or {sum(ours) / sum(theirs):.2f} in all"
        )
        is_missed |= ours[0] > _MOST * theirs[0]
    return is_missed


if __name__ == "__main__":
    sys.exit(main())
