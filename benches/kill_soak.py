"""Kills the program, optrace or both at seeded moments, and demands every finished operator back.

The kills take turns over the two stores and the three kinds of victim. Each has its own
`optrace profile`, whose command only hands over its environment. With that, a fork of this process
starts the Python tier and runs the steps. So torch is imported once.

The program dies after a seeded number of steps, wherever it then is. optrace dies after a seeded
share of the processor time that a whole run takes it, so its kills fall where it works.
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
VICTIMS = ["program", "optrace", "both"]
# The operators that the program counts as it finishes them, and the ends of their paths.
COUNTED = [["aten::neg_"], ["aten::tanh"], ["aten::tanh", "TanhBackward0"]]
PAUSE = 0.0002
PATIENCE = 120


@dataclass
class Plan:
    store: str
    # The program dies after so many steps, and optrace after so many seconds of its own work.
    steps: int | None = None
    seconds: float | None = None


@dataclass
class Outcome:
    finished: list[int]
    program_died: bool
    optrace_died: bool
    seconds: float
    complaints: str


def run_program(environment: dict[str, str], finished: memoryview) -> NoReturn:
    try:
        os.environ.update(environment)
        sys.path.insert(0, environment["PYTHONPATH"].split(":")[0])
        sys.modules.pop("sitecustomize", None)
        __import__("sitecustomize")
        model, x = torch.nn.Tanh(), torch.ones(1)
        weight = torch.ones(1, requires_grad=True)
        with torch.profiler.record_function("outer"):
            for _ in range(STEPS):
                loss = model(weight)
                finished[1] += 1
                for _ in range(CALLS_IN_A_STEP):
                    x.neg_()
                    finished[0] += 1
                loss.backward()
                finished[2] += 1
        sys.modules["_optrace.agent"].finish()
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
    flags = ["--store", plan.store, "--max-size", SIZE_LIMITS[plan.store], "-o", str(folder)]
    command = [optrace, "profile", *flags, "--", "sh", "-c", "env -0; echo -; exec cat"]
    pipe, finished = subprocess.PIPE, memoryview(mmap.mmap(-1, 8 * len(COUNTED))).cast("Q")
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as launcher:
        assert launcher.stdin and launcher.stdout and launcher.stderr
        listed = ""
        while not listed.endswith("\0-\n"):
            listed += launcher.stdout.readline() or sys.exit(launcher.stderr.read())
        environment = dict(entry.split("=", 1) for entry in listed.split("\0")[:-1])
        clock = processor_clock(launcher.pid)
        began, deadline = time.clock_gettime(clock), time.monotonic() + PATIENCE
        program = os.fork() or run_program(environment, finished)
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
    return Outcome(list(finished), statuses[0] != 0, statuses[1] != 0, seconds, complaints)


def finished_calls(report: Any, names: list[str]) -> int:
    rows = [row for row in report["operators"] if row["path"][-len(names) :] == names]
    return sum(row["calls"] - row["unfinished"] for row in rows if row["path"][0] == "outer")


def faults(optrace: str, outcome: Outcome, folder: Path) -> list[str]:
    command = [optrace, "analyze", str(folder), "--format", "json"]
    analysis = subprocess.run(command, capture_output=True, text=True)
    if analysis.returncode:
        return [analysis.stderr] * any(outcome.finished)
    report, found = json.loads(analysis.stdout), []
    for names, count in zip(COUNTED, outcome.finished, strict=True):
        # The kill can fall between an operator's end and its count.
        stored = finished_calls(report, names)
        if not count <= stored <= count + outcome.program_died:
            found.append(f"{names[-1]} finished {count} times, and the trace has {stored}")
    ledger = report["ledger"]
    # A kill after optrace has stored the process leaves an empty spool, and the trace says so.
    due = ["ended abruptly"] * outcome.program_died + ["or was stopped"] * outcome.optrace_died
    problems = [it for it in ledger["problems"] if not any(text in it for text in due)]
    if problems or ledger["dropped"] or ledger["processes"] != 1:
        found.append(f"the ledger is {ledger}")
    if outcome.program_died and outcome.finished[2] < STEPS and not ledger["partial"]:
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
    arguments = parser.parse_args()
    optrace, moments = arguments.optrace, random.Random(arguments.seed)
    torch.set_num_threads(1)
    scratch, failures, operators = Path(tempfile.mkdtemp(prefix="kill-soak-")), 0, 0
    whole = {it: run(optrace, Plan(it), scratch / it).seconds for it in SIZE_LIMITS}
    for store in SIZE_LIMITS:
        shutil.rmtree(scratch / store)
    kinds = list(itertools.product(VICTIMS, SIZE_LIMITS))
    kills: Counter[tuple[str, str]] = Counter()
    left: Counter[str] = Counter()
    for attempt in itertools.count():
        if kills.total() == arguments.kills:
            break
        victim, store = kinds[kills.total() % len(kinds)]
        plan, folder = Plan(store), scratch / str(attempt)
        if victim != "optrace":
            plan.steps = moments.randrange(STEPS)
        if victim != "program":
            plan.seconds = moments.uniform(0, whole[store] * (plan.steps or STEPS) / STEPS)
        outcome = run(optrace, plan, folder)
        # A victim that ended first is judged too, but does not count as a kill.
        if (outcome.program_died, outcome.optrace_died) == (
            victim != "optrace",
            victim != "program",
        ):
            kills[victim, store] += 1
            left.update(left_behind(folder))
        operators += sum(outcome.finished)
        if found := faults(optrace, outcome, folder):
            failures += 1
            print(f"{plan}, kept in {folder}:", *found, sep="\n  ", flush=True)
        else:
            shutil.rmtree(folder)
    with contextlib.suppress(OSError):
        scratch.rmdir()
    for (victim, store), count in kills.items():
        print(f"{count} kills of {victim} with {store}")
    for what, count in left.most_common():
        print(f"{count} left {what}")
    print(f"{failures} of {attempt} runs failed; they finished {operators:,} counted operators")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
