"""Times the harness's main job, a sample of 100 cases, on two cores and beside another build.

    cargo build
    python benches/main_job.py --against OTHER_BUILD/optrace-coverage

Each build has `optrace` beside it. Take debug builds, as `cargo test` does. This build also runs
its sample of variants. Each build has a cache folder of its own, which a first run fills. That run
is not counted, and with `--cold` there is none: every run then starts with an empty folder.

It exits with 1 if this build's median round takes more than half the other's time.
"""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
FLAGS = ["--coverage-seed", "7", "--coverage-n", "100", "--device", "cpu"]
MOST_RATIO = 0.5


class Run(NamedTuple):
    wall: float
    processor: float
    summary: str


def _processor_time() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def run(command: list[str], cache: Path) -> Run:
    variables = os.environ | {"OPTRACE_CACHE_DIR": str(cache)}
    variables.pop("TORCHINDUCTOR_CACHE_DIR", None)
    began, used = time.perf_counter(), _processor_time()
    ran = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    if ran.returncode:
        sys.exit(f"{ran.stdout}{ran.stderr}{command[0]} exited with {ran.returncode}")
    summary = next(line for line in ran.stdout.splitlines() if line.startswith("Summary"))
    return Run(time.perf_counter() - began, _processor_time() - used, summary)


def measure(commands: list[list[str]], rounds: int, is_cold: bool) -> list[list[Run]]:
    """Each command's runs. They take turns at going first."""
    runs: list[list[Run]] = [[] for _ in commands]
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(0 if is_cold else -1, rounds):
            for side, command in list(enumerate(commands))[:: -1 if turn % 2 else 1]:
                ran = run(command, Path(folder, f"{side}-{turn if is_cold else 'warm'}"))
                runs[side] += [ran] * (turn >= 0)
    return runs


def _spread(values: list[float], digits: int) -> str:
    return f"{median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--harness", default=str(ROOT / "target/debug/optrace-coverage"))
    parser.add_argument("--against", metavar="PATH", help="another build's optrace-coverage")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cold", action="store_true", help="start each run with an empty cache")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    commands = [[options.harness, *FLAGS, "--variants", "sample"]]
    commands += [[options.against, *FLAGS]] if options.against else []
    for program, *_ in commands:
        if not os.access(program, os.X_OK):
            parser.error(f"there is no program {program}")
    cores = sorted(os.sched_getaffinity(0))[:2]
    os.sched_setaffinity(0, cores)
    caches = "cold" if options.cold else "warm"
    print(f"{options.rounds} rounds on {len(cores)} cores, with {caches} caches in every run")
    sides = measure(commands, options.rounds, options.cold)
    for command, runs in zip(commands, sides, strict=True):
        print(f"{' '.join(command)}\n  {runs[0].summary}")
        print(f"  seconds: {_spread([it.wall for it in runs], 1)}", end="; ")
        print(f"of processor time: {_spread([it.processor for it in runs], 1)}")
    if not options.against:
        return False
    pairs = list(zip(sides[0], sides[1], strict=True))
    ratios = [ours.wall / theirs.wall for ours, theirs in pairs]
    processor = [ours.processor / theirs.processor for ours, theirs in pairs]
    print(f"ratio by round: {_spread(ratios, 2)}; of processor time: {_spread(processor, 2)}")
    return median(ratios) > MOST_RATIO


if __name__ == "__main__":
    sys.exit(main())
