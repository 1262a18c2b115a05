"""How much time a job in standby adds to the launch-bound step of `step_overhead.py`.

    python benches/standby_cost.py --optrace target/release/optrace

Two processes that run the same code differ by more than the target, so each side has many, and all
take turns on the same cores. A process's figure is its fastest round, which nothing interrupted.
The status is 1 if the mean misses the target.
"""

from __future__ import annotations

import argparse
import contextlib
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

from step_overhead import WARM_UP_STEPS, training_step

MOST_ADDED = 0.01


def work(device: str, steps: int) -> None:
    """Answers each line of standard input with one round's ms per step."""
    step = training_step(device)
    for _ in range(WARM_UP_STEPS):
        step()
    cores = sorted(os.sched_getaffinity(0))[-2:]
    for thread in os.listdir("/proc/self/task"):
        os.sched_setaffinity(int(thread), cores)
    for _ in sys.stdin:
        began = time.perf_counter()
        for _ in range(steps):
            step()
        print(1e3 * (time.perf_counter() - began) / steps, flush=True)


def take_turns(options: argparse.Namespace) -> list[float]:
    """Each process's figure. Every second one is in standby."""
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
        fastest = [math.inf] * len(workers)
        for _ in range(options.rounds):
            for index, running in enumerate(workers):
                print(file=running.stdin, flush=True)
                fastest[index] = min(fastest[index], float(running.stdout.readline()))
    return fastest


def compare(options: argparse.Namespace) -> bool:
    figures = take_turns(options)
    sides = {"no profiler": figures[::2], "standby": figures[1::2]}
    print(f"{options.processes} processes a side on {options.device}; ms per step")
    for name, each in sides.items():
        print(
            f"  {name:12} mean {statistics.mean(each):7.3f}   range {min(each):.3f}-{max(each):.3f}"
        )
    plain, standby = map(statistics.mean, sides.values())
    error = math.sqrt(sum(statistics.variance(each) / len(each) for each in sides.values()))
    print(f"standby adds {standby / plain - 1:.2%}, with a standard error of {error / plain:.2%}")
    return bool(standby < (1 + MOST_ADDED) * plain)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default="optrace", help="the executable to measure")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--processes", type=int, default=12, help="on each side")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--steps", type=int, default=3, help="per round")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options.device, options.steps)
    else:
        sys.exit(0 if compare(options) else 1)


if __name__ == "__main__":
    main()
