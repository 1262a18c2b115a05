"""What a program says of its trace and its output. `harness/model/statement.rs` reads it."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from optrace_coverage import make
from scenario_programs import registry

# As a path's first frame, it stands for any frames.
ANYWHERE = "*"


@dataclass
class Ranges:
    """So many ranges lie at this path. No range of its last name may lie at an unstated one."""

    path: str
    calls: int
    # Those inside them, but outside any deeper path that is stated. `None` leaves them unchecked.
    kernels: int | None = None
    unfinished: int = 0
    # The line at which the thread paused before each.
    paused_at: str | None = None


@dataclass
class Statement:
    ranges: list[Ranges]
    output: list[str] = field(default_factory=list)
    partial: bool = False
    # For the profiler, and for the program under it.
    flags: list[str] = field(default_factory=list)
    arguments: list[str] = field(default_factory=list)
    # A text that the profiler's files must not hold, and the most that they may take.
    secret: str | None = None
    most_bytes: int | None = None
    # No kernel takes longer.
    most_kernel_ns: int | None = None
    # The records of `--memory`, as lines.
    memory: list[str] = field(default_factory=list)


Fault = Callable[[], Statement]


def fault(needs_a_gpu: bool = False) -> Callable[[Fault], Fault]:
    def register(program: Fault) -> Fault:
        def run() -> None:
            statement = program()
            synchronize()
            registry.leave("statement.json", dataclasses.asdict(statement) | {"pid": os.getpid()})

        registry.register(f"scenario.fault.{program.__name__}", run, needs_a_gpu)
        return program

    return register


def launches(path: str, calls: int) -> Ranges:
    """Calls of an operator that has one kernel on a GPU."""
    return Ranges(path, calls, kernels=calls if on_gpu() else 0)


def say(*words: object) -> None:
    """Prints a line of the output that is compared."""
    print("result:", *words, flush=True)


def on_gpu() -> bool:
    return bool(make.device.type == "cuda")


def synchronize() -> None:
    if on_gpu() and torch.cuda.is_initialized():
        torch.cuda.synchronize()


def ones() -> Tensor:
    return torch.ones(4, device=make.device)
