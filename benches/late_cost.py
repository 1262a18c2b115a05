"""Prints what a process still pays after `optrace.profile` has ended. It needs the wheel.

Each figure is the least processor time of many short rounds, so a busy machine changes it little.
"""

import os
import tempfile
import time
from collections.abc import Callable

import torch

import optrace

_ROUNDS, _CALLS = 1500, 50


def _nanoseconds(call: Callable[[], object]) -> int:
    rounds = []
    for _ in range(_ROUNDS):
        start = time.thread_time_ns()
        for _ in range(_CALLS):
            call()
        rounds.append(time.thread_time_ns() - start)
    return min(rounds) // _CALLS


def _figures() -> dict[str, int]:
    leaf, module = torch.ones(4, requires_grad=True), torch.nn.Identity()
    plain = leaf.detach()
    with open("/proc/self/statm") as file:
        resident = int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return {
        "resident kB": resident // 1000,
        "threads": len(os.listdir("/proc/self/task")),
        "an operator, ns": _nanoseconds(plain.neg_),
        "a module's call, ns": _nanoseconds(lambda: module(plain)),
        "making a module, ns": _nanoseconds(torch.nn.Identity),
        "a backward pass of two nodes, ns": _nanoseconds(lambda: leaf.sum().backward()),
    }


def main() -> None:
    _figures()
    before = _figures()
    with tempfile.TemporaryDirectory() as folder:
        for turn in ("first", "second"):
            start = time.monotonic()
            with optrace.profile(f"{folder}/{turn}"):
                entered = time.monotonic()
                torch.ones(1)
            times = entered - start, time.monotonic() - entered
            print(f"the {turn} block starts in {times[0]:.2f} s, and ends in {times[1]:.2f} s")
    time.sleep(1)
    for name, after in _figures().items():
        print(f"{name}: {before[name]} before, {after} after")


if __name__ == "__main__":
    main()
