"""Measures the processor time that `optrace profile` itself takes for each range that it stores.

That is all the time of its process, in user space and in the kernel, from its start to its end. It
runs the jobs of real_jobs.py. On a CPU their models are tiny, and have no kernels.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass

from costs.usage import processor_seconds

JOBS = ["training", "generating", "resnet"]
STORES = ["parquet", "rocpd"]


@dataclass
class Cost:
    seconds: float
    ranges: int
    kernels: int

    @property
    def microseconds(self) -> float:
        return 1e6 * self.seconds / self.ranges


def run_job(name: str, seconds: float) -> None:
    import torch

    import real_jobs

    # The collector has a core to itself.
    torch.set_num_threads(1)
    has_a_gpu = torch.cuda.is_available()
    with torch.device("cuda" if has_a_gpu else "cpu"):
        step = real_jobs.JOBS[name](not has_a_gpu)
    step()
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        step()


def measure(optrace: str, flags: list[str], name: str, seconds: float) -> Cost:
    job = [sys.executable, __file__, "--seconds", str(seconds), "--run", name]
    with tempfile.TemporaryDirectory() as folder:
        command = [optrace, "profile", *flags, "-o", folder, "--", *job]
        with subprocess.Popen(command) as launcher:
            # Until it is reaped, the kernel tells its own time apart from its children's.
            os.waitid(os.P_PID, launcher.pid, os.WEXITED | os.WNOWAIT)
            used = processor_seconds(launcher.pid)
        report = subprocess.check_output([optrace, "analyze", folder, "--format", "json"])
    ledger = json.loads(report)["ledger"]
    if launcher.returncode or ledger["partial"] or not used:
        sys.exit(f"{name} has status {launcher.returncode}, {used} s and {ledger['problems']}")
    return Cost(used, ledger["ranges"], ledger["kernels"])


def figures(costs: list[Cost]) -> str:
    times = sorted(cost.microseconds for cost in costs)
    ranges = statistics.median_low(cost.ranges for cost in costs)
    kernels = statistics.median_low(cost.kernels for cost in costs)
    spread = f"{statistics.median(times):.2f} ({times[0]:.2f} to {times[-1]:.2f})"
    return f"{ranges:,} | {kernels:,} | {spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", action="append", help="give it twice to compare two builds")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--stores", nargs="+", choices=STORES, default=STORES)
    parser.add_argument("--shapes", nargs="+", choices=["no", "yes"], default=["no", "yes"])
    parser.add_argument("--seconds", type=float, default=20, help="of steps in each run")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--run", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.run:
        return run_job(arguments.run, arguments.seconds)
    builds = arguments.optrace or ["optrace"]
    print("| Job | Store | Shapes | Build | Ranges | Kernels | us a range (least to most) |")
    for name, store, shapes in itertools.product(
        arguments.jobs, arguments.stores, arguments.shapes
    ):
        flags = ["--store", store, *["--shapes"] * (shapes == "yes")]
        costs: dict[str, list[Cost]] = {build: [] for build in builds}
        for _, build in itertools.product(range(arguments.rounds), builds):
            costs[build].append(measure(build, flags, name, arguments.seconds))
        for build in builds:
            print(
                f"| {name} | {store} | {shapes} | {build} | {figures(costs[build])} |", flush=True
            )


if __name__ == "__main__":
    main()
