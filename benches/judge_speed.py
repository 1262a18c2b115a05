"""Times `optrace-coverage --judge` on a kept full sweep, on two cores.

    cargo build --release
    target/release/optrace-coverage --coverage-all --keep kept
    python benches/judge_speed.py kept

It exits with 1 if the median run takes 20 s or more, or any run 1 GB or more.
"""

from __future__ import annotations

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time

MOST_SECONDS, MOST_MB = 20, 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kept")
    parser.add_argument("--harness", default="target/release/optrace-coverage")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    times = []
    for _ in range(options.rounds):
        began = time.perf_counter()
        command = [options.harness, "--judge", options.kept]
        report = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        times.append(time.perf_counter() - began)
    seconds = statistics.median(times)
    megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1000
    print(next(line for line in report.splitlines() if line.startswith("Summary")))
    print(f"{seconds:.1f} s (from {min(times):.1f} to {max(times):.1f}), {megabytes:.0f} MB")
    sys.exit(seconds >= MOST_SECONDS or megabytes >= MOST_MB)


if __name__ == "__main__":
    main()
