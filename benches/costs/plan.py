"""What is compared: the sides, the workloads and the settings of one run."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

PLAIN, FLOOR, OPTRACE, TORCH, PROTON = "none", "floor", "optrace", "torch.profiler", "proton"
# The floor, and an empty callback for each operator: the least that a tool which sees them adds.
HOOKS = "hooks"
KINDS = [PLAIN, FLOOR, HOOKS, OPTRACE, TORCH, PROTON]
KINDS_FOR_GPU = [FLOOR, HOOKS, PROTON]
# Is never timed. It counts what one step holds.
REFERENCE = "reference"
# The keys of a tally, beside the operators' names.
KERNELS, MODULES, RANGES = "kernels", "module calls", "ranges"
OPERATOR_PREFIXES = ("aten::", "autograd::engine::")
WARM_UP_STEPS = 10
# How far a record's time may be from the host's clock. A process is idle for twice as long
# around each turn.
MARGIN_SECONDS = 0.01


class Workload(NamedTuple):
    name: str
    needs_gpu: bool
    # In a turn. Each turn starts with the agent's flush, which a running job has twice a second,
    # so those that are judged by a small difference take about 100 ms, and the rest 20 to 50.
    # The GPU-bound step has a margin of 1%, about one flush in 100 ms, so its turn takes 500.
    steps: int


WORKLOADS = [
    Workload("cpu-operator", False, 10_000),
    Workload("operator", True, 5_000),
    Workload("training", False, 8),
    Workload("decoding", False, 24),
    Workload("gpu-bound", True, 20),
    Workload("graph", True, 20),
    Workload("llama-training", True, 4),
    Workload("llama-generating", True, 2),
]


class Side(NamedTuple):
    name: str
    kind: str
    executable: str = ""
    flags: tuple[str, ...] = ()

    def command(self, output: Path, *arguments: str) -> list[str]:
        if self.kind != OPTRACE:
            return list(arguments)
        return [self.executable, "profile", "-o", str(output), *self.flags, "--", *arguments]


@dataclass(frozen=True)
class Plan:
    device: str
    sides: list[Side]
    workloads: list[Workload]
    cores: list[int]
    processes: int
    rounds: int
    repeats: int
    scale: float
    scratch: Path

    def sides_of(self, *kinds: str) -> list[Side]:
        return [side for side in self.sides if side.kind in kinds]

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))
