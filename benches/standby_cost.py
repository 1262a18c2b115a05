"""How much time a job in standby adds to the launch-bound step of `cost.py`.

    python benches/standby_cost.py --optrace target/release/optrace

The machine's speed drifts, and two processes that run the same code differ, each by more than the
target. So both sides have several processes, which take short turns on one core, and a turn counts
relative to the other side's just before and after it. The status is 1 if the target is missed.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from costs.plan import WARM_UP_STEPS

MOST_ADDED = 0.01


def work(device: str, steps: int) -> None:
    """Answers each line of standard input with one round's ms per step."""
    from costs.steps import build

    step = build("training", device)
    for _ in range(WARM_UP_STEPS):
        step()
    cores = sorted(os.sched_getaffinity(0))[-1:]
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)
    for _ in sys.stdin:
        step()  # warms the caches, which the others have used
        began = time.perf_counter()
        for _ in range(steps):
            step()
        print(1e3 * (time.perf_counter() - began) / steps, flush=True)


def take_turns(options: argparse.Namespace) -> list[tuple[int, float]]:
    """Each turn's process and time. The odd processes are in standby, and the sides alternate."""
    worker = [sys.executable, __file__, "--worker", f"--device={options.device}"]
    worker.append(f"--steps={options.steps}")
    with contextlib.ExitStack() as stack:
        workers: list[Any] = []
        for index in range(2 * options.processes):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            prefix = [options.optrace, "profile", "-o", folder, "--standby", "--"] * (index % 2)
            pipe = subprocess.PIPE
            process = subprocess.Popen([*prefix, *worker], stdin=pipe, stdout=pipe, text=True)
            workers.append(stack.enter_context(process))
        turns, shuffler = [], random.Random(0)
        for _ in range(options.rounds):
            sides = [
                shuffler.sample(range(odd, len(workers), 2), options.processes) for odd in (0, 1)
            ]
            for index in itertools.chain(*zip(*sides, strict=True)):
                print(file=workers[index].stdin, flush=True)
                turns.append((index, float(workers[index].stdout.readline())))
    return turns


def compare(options: argparse.Namespace) -> bool:
    turns = take_turns(options)
    times = [each for _, each in turns]
    relative: list[list[float]] = [[] for _ in range(2 * options.processes)]
    for (index, own), before, after in zip(turns[1:], times, times[2:], strict=False):
        relative[index].append(own / math.sqrt(before * after))
    # Each side is measured against the other, so each shows the whole difference.
    figures = [statistics.median(process) for process in relative]
    sides = {"no profiler": figures[::2], "standby": figures[1::2]}
    step = statistics.median(times)
    print(f"{options.processes} processes a side on {options.device}; a step takes {step:.2f} ms")
    for name, each in sides.items():
        print(f"  {name:12}", *(f"{figure:.3f}" for figure in sorted(each)))
    plain, standby = map(statistics.mean, sides.values())
    added = math.sqrt(standby / plain) - 1
    error = math.sqrt(sum(statistics.variance(each) / len(each) for each in sides.values()))
    print(f"standby adds {added:.2%}, with a standard error of {error:.2%}")
    return added < MOST_ADDED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default="optrace", help="the executable to measure")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--processes", type=int, default=8, help="on each side")
    parser.add_argument("--rounds", type=int, default=60)
    parser.add_argument("--steps", type=int, default=2, help="per turn")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options.device, options.steps)
    else:
        sys.exit(0 if compare(options) else 1)


if __name__ == "__main__":
    main()
