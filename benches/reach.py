"""Measures how much of three real jobs' GPU time is in kernels that a kept sweep launched.

    optrace-coverage --coverage-all --keep kept
    python benches/reach.py kept

It needs transformers, and exits with 1 if a job's share is below 70%. Kernels are matched by their
whole names, and copies and fills count for nothing. For a sweep of the CPU, an operator with the
type of its first input stands in for a kernel, the jobs are tiny, and there is no target. Keep such
a sweep with `--details true`, which records the types.
"""

from __future__ import annotations

import argparse
import gzip
import json
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

TARGET = 0.7


def read(file: Path) -> Iterator[str]:
    """The files of a kept folder may be gzipped."""
    with file.open() if file.exists() else gzip.open(f"{file}.gz", "rt") as lines:
        yield from lines


def launched(kept: Path, device: str) -> tuple[set[str], set[str]]:
    """What torch.profiler saw in the cases that ran to their end: without variants, and in all."""
    plain: set[str] = set()
    varied: set[str] = set()
    for attempt in kept.glob("attempts/*/attempt.json*"):
        ran = json.loads("".join(read(attempt.with_name("attempt.json"))))
        # A scenario with processes of its own has no such log.
        if ran["failures"]["alone"] or not any(attempt.parent.glob("reference.jsonl*")):
            continue
        whole = (line for line in read(attempt.with_name("reference.jsonl")) if line.endswith("\n"))
        for case in map(json.loads, whole):
            found = varied if "+" in case["case"] else plain
            found.update(filter(None, (name_of(it, device) for it in case.get("events", []))))
    return plain, plain | varied


def name_of(event: dict[str, Any], device: str) -> str | None:
    name: str = event["name"]
    if device != "cpu":
        return (
            name if event["kind"] == "gpu" and not name.startswith(("Memcpy", "Memset")) else None
        )
    first = (event.get("dtypes") or [None])[0]
    return f"{name} {first if isinstance(first, str) else ''}" if "overload" in event else None


def share(times: Counter[str], names: set[str]) -> float:
    return sum(ns for name, ns in times.items() if name in names) / times.total()


def times_of_jobs(device: str, file: Path | None) -> dict[str, Counter[str]]:
    if file and file.exists():
        return {job: Counter(times) for job, times in json.loads(file.read_text()).items()}
    import real_jobs  # which imports torch

    times = {name: real_jobs.measure(job, device) for name, job in real_jobs.JOBS.items()}
    if file:
        file.write_text(json.dumps(times, indent=1))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kept", type=Path, help="the folder of --keep")
    parser.add_argument("--times", type=Path, help="store the jobs' times here, or read them again")
    parser.add_argument("--missed", type=int, default=8, help="how many missed kernels to list")
    options = parser.parse_args()
    if not any(options.kept.glob("plan.json*")):
        parser.error(f"{options.kept} has no plan.json, so no run was kept there")
    device = json.loads("".join(read(options.kept / "plan.json")))["device"]
    plain, every = launched(options.kept, device)
    what = "operators and types" if device == "cpu" else "kernels"
    print(f"The sweep has {len(every):,} distinct {what}, and {len(plain):,} without its variants.")
    shares = []
    for job, times in times_of_jobs(device, options.times).items():
        if not times.total():
            sys.exit(f"torch.profiler recorded no {what} in the job {job}")
        shares.append(share(times, every))
        print(
            f"\n{job}: {shares[-1]:.1%} of the time, and {share(times, plain):.1%} without variants"
        )
        missed = [(name, ns) for name, ns in times.most_common() if name not in every]
        for name, ns in missed[: options.missed]:
            print(f"  {ns / times.total():6.1%} missed in {name[:200]}")
    sys.exit(device != "cpu" and min(shares) < TARGET)


if __name__ == "__main__":
    main()
