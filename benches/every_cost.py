"""How much `--every 100` adds to the mean launch-bound step of `cost.py`.

    python benches/every_cost.py --optrace target/release/optrace

The machine's speed drifts, and two processes that run the same code differ, each by more than the
target. So each side has several processes, which take turns of one step on the same cores, and a
step counts relative to the median step of its round. The status is 1 if the target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import ctypes
import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import fmean, median, variance
from typing import Any

EVERY, MOST_ADDED, MOST_OVER_IDLE = 100, 0.015, 0.01
PLAIN, IDLE, SAMPLING = "no profiler", "idle CUPTI", f"--every {EVERY}"
# Kernels, copies, copies between GPUs, and fills.
KINDS_OF_WORK = (10, 1, 22, 2)


def subscribe() -> object:
    """Leaves CUPTI as it is after a window. The caller must keep the result."""
    maps = Path("/proc/self/maps").read_text().splitlines()
    cupti = ctypes.CDLL(next(line[line.index("/") :] for line in maps if "/libcupti" in line))
    callback, handle = ctypes.CFUNCTYPE(None)(lambda: None), ctypes.c_void_p()
    statuses = [cupti.cuptiSubscribe(ctypes.byref(handle), callback, None)]
    statuses += map(cupti.cuptiActivityEnable, KINDS_OF_WORK)
    statuses += map(cupti.cuptiActivityDisable, KINDS_OF_WORK)
    if any(statuses):
        sys.exit("CUPTI refuses")
    return callback


def work(side: str, device: str) -> None:
    """Answers each line of standard input with one step's ms."""
    from costs.steps import build

    step = build("training", device)
    _kept = side == IDLE and subscribe()
    cores = sorted(os.sched_getaffinity(0))[-2:]
    for turn, _ in enumerate(sys.stdin):
        # Autograd has its thread by now.
        for thread in os.listdir("/proc/self/task") if turn == 1 else []:
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), cores)
        began = time.perf_counter()
        step()
        print(1e3 * (time.perf_counter() - began), flush=True)


def take_turns(options: argparse.Namespace, sides: list[str], scratch: Path) -> list[list[float]]:
    """Each round's times. The order is fixed, so that waiting for its turn makes no step slow."""
    with contextlib.ExitStack() as stack:
        workers: list[Any] = []
        for index, side in enumerate(sides):
            command = [sys.executable, __file__, f"--worker={side}", f"--device={options.device}"]
            if side == SAMPLING:
                flags = [*side.split(), "--store", options.store, "-o", str(scratch / str(index))]
                command = [options.optrace, "profile", *flags, "--", *command]
            pipe = subprocess.PIPE
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            workers.append(stack.enter_context(process))

        def turn(worker: Any) -> float:
            print(file=worker.stdin, flush=True)
            return float(worker.stdout.readline())

        return [list(map(turn, workers)) for _ in range(EVERY * (1 + options.cycles))]


def recorded_steps(optrace: str, folder: Path) -> int:
    report = json.loads(subprocess.check_output([optrace, "analyze", folder, "--format", "json"]))
    if report["ledger"]["partial"] or report["ledger"]["unattributed"]:
        sys.exit(f"a trace is not whole: {report['ledger']}")
    return sum(index >= EVERY for index in report["history"]["recorded"])


def compare(options: argparse.Namespace) -> bool:
    names = [PLAIN, *[IDLE] * (options.device == "cuda"), SAMPLING]
    sides = names * options.processes
    with tempfile.TemporaryDirectory() as scratch:
        # The first cycle warms up.
        rounds = take_turns(options, sides, Path(scratch))[EVERY:]
        recorded = [recorded_steps(options.optrace, it) for it in Path(scratch).iterdir()]
    processes = list(zip(*([ms / median(each) for ms in each] for each in rounds), strict=True))
    print(f"{options.processes} processes a side, each with {len(rounds)} steps")
    print(f"a step takes {median(map(median, rounds)):.2f} ms; steps recorded: {recorded}")
    figures = {name: processes[place :: len(names)] for place, name in enumerate(names)}
    base = [fmean(steps) for steps in figures[PLAIN]]
    added = {IDLE: 0.0}
    for name, each in figures.items():
        means = [fmean(steps) for steps in each]
        added[name] = fmean(means) / fmean(base) - 1
        error = math.sqrt((variance(means) + variance(base)) / len(base))
        usual = fmean(map(median, each)) / fmean(map(median, figures[PLAIN])) - 1
        last = median(ratio for steps in each for ratio in steps[EVERY - 1 :: EVERY]) - 1
        print(f"  {name:12} mean {added[name]:+.2%} (standard error {error:.2%}),", end=" ")
        print(f"median {usual:+.2%}, each {EVERY}th step {last:+.0%}")
    most = added[IDLE] + MOST_OVER_IDLE if added[IDLE] > MOST_ADDED else MOST_ADDED
    return added[SAMPLING] <= most


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default="optrace", help="the executable to measure")
    parser.add_argument("--store", choices=["rocpd", "parquet"], default="rocpd")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--processes", type=int, default=6, help="on each side")
    parser.add_argument("--cycles", type=int, default=3, help=f"of {EVERY} steps")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options.worker, options.device)
    else:
        sys.exit(0 if compare(options) else 1)


if __name__ == "__main__":
    main()
