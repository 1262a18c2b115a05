"""What optrace adds to the start of a program, and of a child that never imports torch."""

from __future__ import annotations

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from costs import stats
from costs.plan import OPTRACE, PLAIN, Plan, Side
from costs.process import BENCHES, PATIENCE_AT_START, frozen, started
from costs.report import Report, say, show

CHILDREN_PER_ROUND = 4


def children(plan: Plan, sides: list[Side], report: Report) -> None:
    with started(sides, "cpu", plan, report, "costs.spawner") as processes:
        times: dict[str, list[float]] = {side.name: [] for side in sides}
        shuffler = random.Random(0)
        with frozen(processes, plan.cores):
            for _ in range(CHILDREN_PER_ROUND * plan.rounds):
                for process in shuffler.sample(processes, len(processes)):
                    with process.running():
                        times[process.side.name].append(process.ask("spawn"))
        if any(process.failed for process in processes):
            return
    report.keep("startup/child_ms", times)
    boot = stats.Bootstrap(stats.without_drift({name: [each] for name, each in times.items()}))
    say(f"\nstartup: a child that never imports torch takes {boot.figures[PLAIN]:.1f} ms")
    for side in plan.sides_of(OPTRACE):
        added = boot.added(side.name, PLAIN)
        report.target(side.name, "added to a child without torch", added, 10, " ms")


def launch(plan: Plan, side: Side, device: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=plan.scratch) as folder:
        command = side.command(Path(folder), sys.executable, "-m", "costs.first_operator", device)
        began = time.monotonic_ns()
        result = subprocess.run(
            command,
            cwd=BENCHES,
            stdout=subprocess.PIPE,
            check=True,
            timeout=PATIENCE_AT_START,
            preexec_fn=lambda: os.sched_setaffinity(0, plan.cores),
        )
        if side.kind == OPTRACE and not any(Path(folder).glob("*.db")):
            raise RuntimeError(f"{side.name} recorded nothing")
    facts: dict[str, Any] = json.loads(result.stdout)
    return facts | {"whole": facts["done"] - began}


def programs(plan: Plan, sides: list[Side], is_warm: bool, report: Report) -> None:
    """Importing torch takes seconds and varies by more than the target, so each run's figure
    leaves out the own time of the modules that are also imported without a profiler."""
    for side in [] if is_warm else plan.sides_of(OPTRACE):
        launch(plan, side, "cpu")
    runs: dict[str, list[dict[str, Any]]] = {side.name: [] for side in sides}
    for number in range(plan.repeats + 2):
        for side in sides[:: -1 if number % 2 else 1]:
            runs[side.name].append(launch(plan, side, plan.device))
    common = runs[PLAIN][0]["modules"].keys()
    for run in (run for each in runs.values() for run in each):
        run["rest"] = run["whole"] - sum(run["modules"].get(name, 0) for name in common)
    times = {
        key: {name: [[run[key] / 1e6 for run in each]] for name, each in runs.items()}
        for key in ["whole", "rest", "cuda"]
    }
    report.keep("startup/program_ms", times)
    whole, rest, cuda = map(stats.Bootstrap, times.values())
    say(f"\nstartup: the first operator is done after {whole.figures[PLAIN]:.0f} ms")
    say(f"  without the modules' own time, after {rest.figures[PLAIN]:.0f} ms")
    for name in (side.name for side in plan.sides_of(OPTRACE)):
        say(f"  {name} adds {show(whole.added(name, PLAIN), 0, ' ms')} by the wall clock")
        if plan.device == "cuda":
            added = show(cuda.added(name, PLAIN), 0, " ms")
            say(f"  and {added} to the {cuda.figures[PLAIN]:.0f} ms from there to the first kernel")
        report.target(name, "added up to the first operator", rest.added(name, PLAIN), 100, " ms")


def run(plan: Plan, report: Report, is_warm: bool) -> None:
    sides = [Side(PLAIN, PLAIN), *plan.sides_of(OPTRACE)]
    children(plan, sides, report)
    programs(plan, sides, is_warm, report)
