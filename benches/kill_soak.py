"""Kills the program, optrace or both at seeded moments, and demands every finished operator back.

The kills take turns over the two stores and the three kinds of victim. Each has its own
`optrace profile`, whose command only hands over its environment. With that, a fork of this process
starts the Python tier and runs the steps. So torch is imported once.

The program dies after a seeded number of steps, wherever it then is. optrace dies after a seeded
share of the processor time that a whole run takes it, so its kills fall where it works.

With `--every`, the limits are so small that old records make way. Then each step must have its
time, and each recorded step that has not made way its operators.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import itertools
import json
import mmap
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

import torch

STEPS, CALLS_IN_A_STEP = 600, 40
# Under limits this small, a run has several checkpoints, and each ends a part.
SIZE_LIMITS = {"parquet": "8MB", "rocpd": "24MB"}
SHEDDING_LIMITS = {"parquet": "2MB", "rocpd": "16MB"}
VICTIMS = ["program", "optrace", "both"]
# The operators that the program counts as it finishes them, and the ends of their paths.
COUNTED = [["aten::neg_"], ["aten::tanh"], ["aten::tanh", "TanhBackward0"]]
PAUSE = 0.0002
PATIENCE = 120


@dataclass
class Plan:
    store: str
    every: int | None
    # The program dies after so many steps, and optrace after so many seconds of its own work.
    steps: int | None = None
    seconds: float | None = None

    @property
    def length(self) -> int:
        return STEPS * (2 * self.every if self.every else 1)

    @property
    def calls(self) -> int:
        return CALLS_IN_A_STEP * (10 if self.every else 1)


@dataclass
class Outcome:
    finished: list[int]
    # Counted from 1.
    last_recorded_step: int
    steps: int
    program_died: bool
    optrace_died: bool
    seconds: float
    complaints: str


def run_program(plan: Plan, environment: dict[str, str], finished: memoryview) -> NoReturn:
    try:
        os.environ.update(environment)
        sys.path.insert(0, environment["PYTHONPATH"].split(":")[0])
        sys.modules.pop("sitecustomize", None)
        __import__("sitecustomize")
        model, x = torch.nn.Tanh(), torch.ones(1)
        weight = torch.ones(1, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0)
        agent = sys.modules["_optrace.agent"]
        with torch.profiler.record_function("outer"):
            for step in range(plan.length):
                if agent.recording[0]:
                    finished[-2] = step + 1
                loss = model(weight)
                finished[1] += 1
                for _ in range(plan.calls):
                    x.neg_()
                    finished[0] += 1
                loss.backward()
                finished[2] += 1
                if plan.every:
                    optimizer.step()
                finished[-1] += 1
        agent.finish()
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def processor_clock(pid: int) -> int:
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return clock.value


def has_ended(pid: int) -> bool:
    return os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def run(optrace: str, plan: Plan, folder: Path) -> Outcome:
    limit = (SHEDDING_LIMITS if plan.every else SIZE_LIMITS)[plan.store]
    flags = ["--store", plan.store, "--max-size", limit, "-o", str(folder)]
    flags += ["--every", str(plan.every)] if plan.every else []
    command = [optrace, "profile", *flags, "--", "sh", "-c", "env -0; echo -; exec cat"]
    pipe, finished = subprocess.PIPE, memoryview(mmap.mmap(-1, 8 * len(COUNTED) + 16)).cast("Q")
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as launcher:
        assert launcher.stdin and launcher.stdout and launcher.stderr
        listed = ""
        while not listed.endswith("\0-\n"):
            listed += launcher.stdout.readline() or sys.exit(launcher.stderr.read())
        environment = dict(entry.split("=", 1) for entry in listed.split("\0")[:-1])
        clock = processor_clock(launcher.pid)
        began, deadline = time.clock_gettime(clock), time.monotonic() + PATIENCE
        program = os.fork() or run_program(plan, environment, finished)
        while not (has_ended(program) and has_ended(launcher.pid)):
            if time.monotonic() > deadline:
                os.kill(program, signal.SIGKILL)
                launcher.kill()
                sys.exit(f"{plan} did not end; its files are in {folder}")
            if plan.steps is not None and finished[1] >= plan.steps:
                os.kill(program, signal.SIGKILL)
            if plan.seconds is not None and time.clock_gettime(clock) - began >= plan.seconds:
                os.kill(launcher.pid, signal.SIGKILL)
            if has_ended(program):
                launcher.stdin.close()
            time.sleep(PAUSE)
        launcher.stdin.close()
        seconds, complaints = time.clock_gettime(clock) - began, launcher.stderr.read()
    statuses = [os.waitstatus_to_exitcode(os.waitpid(program, 0)[1]), launcher.returncode]
    if not set(statuses) <= {0, -signal.SIGKILL}:
        sys.exit(f"{plan} ended with {statuses}; its files are in {folder}\n{complaints}")
    *counts, recorded, steps = finished
    return Outcome(counts, recorded, steps, statuses[0] != 0, statuses[1] != 0, seconds, complaints)


def finished_calls(plan: Plan, report: Any, names: list[str]) -> int:
    rows = [row for row in report["operators"] if row["path"][-len(names) :] == names]
    # With `--every`, the outer range begins outside a recorded step.
    rows = [row for row in rows if plan.every or row["path"][0] == "outer"]
    return sum(row["calls"] - row["unfinished"] for row in rows)


def due_calls(plan: Plan, outcome: Outcome, history: Any) -> list[int]:
    """For each counted operator, the calls that the trace must have."""
    if not plan.every:
        return outcome.finished
    timed = len(history["wall_ns"])
    kept = sum(step >= (history["detail_from"] or 0) for step in history["recorded"])
    is_cut_off = outcome.last_recorded_step > timed
    return [
        kept * each + (count - timed * each) * is_cut_off
        for count, each in zip(outcome.finished, [plan.calls, 1, 1], strict=True)
    ]


def faults(
    optrace: str, plan: Plan, outcome: Outcome, folder: Path, left: Counter[str]
) -> list[str]:
    command = [optrace, "analyze", str(folder), "--format", "json"]
    analysis = subprocess.run(command, capture_output=True, text=True)
    if analysis.returncode:
        return [analysis.stderr] * (outcome.steps > 0 if plan.every else any(outcome.finished))
    report, found = json.loads(analysis.stdout), []
    history = report["history"] or {"wall_ns": [], "recorded": [], "detail_from": None}
    left["a trace whose old records had made way"] += history["detail_from"] is not None
    left["a recorded step that was cut off"] += outcome.last_recorded_step > outcome.steps
    # The kill can fall between the end of a step or an operator, and its count.
    if plan.every and not 0 <= len(history["wall_ns"]) - outcome.steps <= outcome.program_died:
        found.append(f"{outcome.steps} steps finished, and {len(history['wall_ns'])} have a time")
    for names, count in zip(COUNTED, due_calls(plan, outcome, history), strict=True):
        stored = finished_calls(plan, report, names)
        if not 0 <= stored - count <= outcome.program_died:
            found.append(f"{names[-1]} is due {count} times, and the trace has {stored}")
    ledger = report["ledger"]
    # A kill after optrace has stored the process leaves an empty spool, and the trace says so.
    due = ["ended abruptly"] * outcome.program_died + ["or was stopped"] * outcome.optrace_died
    problems = [it for it in ledger["problems"] if not any(text in it for text in due)]
    if problems or ledger["dropped"] or ledger["processes"] != 1:
        found.append(f"the ledger is {ledger}")
    if outcome.program_died and outcome.steps < plan.length and not ledger["partial"]:
        found.append("the trace passes for whole")
    return found + [outcome.complaints] * ("optrace: error" in outcome.complaints)


def left_behind(folder: Path) -> list[str]:
    signs = {
        "a spool": ".optrace-spool-*/*/process",
        "a checkpoint": ".optrace-spool-*/*/checkpoint",
        "half a checkpoint": ".optrace-spool-*/*/.tmp*",
        "half a Parquet file": "*/.tmp*",
        "a journal": "*.db-journal",
    }
    return [name for name, pattern in signs.items() if any(folder.glob(pattern))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default="optrace")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--every", type=int, help="record one step in so many")
    arguments = parser.parse_args()
    optrace, moments = arguments.optrace, random.Random(arguments.seed)
    torch.set_num_threads(1)
    # The first optimizer imports much of torch.
    torch.optim.SGD([torch.ones(1)]).step()
    scratch, failures, operators = Path(tempfile.mkdtemp(prefix="kill-soak-")), 0, 0
    whole = {
        it: run(optrace, Plan(it, arguments.every), scratch / it).seconds for it in SIZE_LIMITS
    }
    for store in SIZE_LIMITS:
        shutil.rmtree(scratch / store)
    kinds = list(itertools.product(VICTIMS, SIZE_LIMITS))
    kills: Counter[tuple[str, str]] = Counter()
    left: Counter[str] = Counter()
    for attempt in itertools.count():
        if kills.total() == arguments.kills:
            break
        victim, store = kinds[kills.total() % len(kinds)]
        plan, folder = Plan(store, arguments.every), scratch / str(attempt)
        if victim != "optrace":
            plan.steps = moments.randrange(plan.length)
        if victim != "program":
            share = (plan.steps or plan.length) / plan.length
            plan.seconds = moments.uniform(0, whole[store] * share)
        outcome = run(optrace, plan, folder)
        # A victim that ended first is judged too, but does not count as a kill.
        if (outcome.program_died, outcome.optrace_died) == (
            victim != "optrace",
            victim != "program",
        ):
            kills[victim, store] += 1
            left.update(left_behind(folder))
        operators += sum(outcome.finished)
        if found := faults(optrace, plan, outcome, folder, left):
            failures += 1
            print(f"{plan}, kept in {folder}:", *found, sep="\n  ", flush=True)
        else:
            shutil.rmtree(folder)
    with contextlib.suppress(OSError):
        scratch.rmdir()
    for (victim, store), count in kills.items():
        print(f"{count} kills of {victim} with {store}")
    for what, count in (+left).most_common():
        print(f"{count} left {what}")
    print(f"{failures} of {attempt} runs failed; they finished {operators:,} counted operators")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
