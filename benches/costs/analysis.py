"""`optrace analyze` against a pandas script, on the trace that `analyze_speed.py` makes."""

from __future__ import annotations

import json
import os
import subprocess
import time
from collections import Counter, defaultdict
from statistics import median
from typing import Any
from urllib.parse import unquote

from analyze_speed import analyze, repeat
from costs.plan import OPTRACE, Plan
from costs.process import ALL_CORES, BENCHES
from costs.report import Report, say
from costs.stats import Estimate

TOTALS = ["calls", "host_ns", "kernels", "gpu_ns"]


def disagreements(operators: list[dict[str, Any]], tree: dict[str, dict[str, int]]) -> list[str]:
    """optrace has a row for each source line and path, and the script one for each path."""
    ours: dict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for row in operators:
        ours[tuple(row["path"])].update({key: row[key] for key in TOTALS})
    theirs = {tuple(map(unquote, path.split("/"))): Counter(row) for path, row in tree.items()}
    return [
        f"{'/'.join(path)}: {dict(ours[path])}, and with pandas {theirs.get(path)}"
        for path in sorted(ours.keys() | theirs.keys())
        if ours[path] != theirs.get(path, Counter())
    ]


def run(plan: Plan, report: Report, python: str) -> None:
    if subprocess.run([python, "-c", "import pandas"], capture_output=True).returncode != 0:
        report.problem(f"analyze was not measured: {python} has no pandas. Give --pandas PYTHON")
        return
    trace = plan.scratch / "analyze.db"
    kernels = repeat(trace, plan.scaled(1_000_000))
    os.sync()  # or writing it back would compete for the cores
    seconds: dict[str, list[float]] = defaultdict(list)
    os.sched_setaffinity(0, plan.cores)
    try:
        for _ in range(plan.repeats):
            began = time.perf_counter()
            tree = subprocess.check_output([python, BENCHES / "analyze_pandas.py", trace])
            seconds["pandas"].append(time.perf_counter() - began)
            for side in plan.sides_of(OPTRACE):
                result = analyze(side.executable, trace, kernels)
                seconds[side.name].append(result.seconds)
                if wrong := disagreements(result.operators, json.loads(tree)):
                    head = f"{side.name} and pandas disagree on {len(wrong)} paths"
                    report.problem("\n    ".join([head, *wrong[:3]]))
    finally:
        os.sched_setaffinity(0, ALL_CORES)
        trace.unlink()
    report.keep("analyze", {"kernels": kernels, "seconds": seconds})
    say(f"\nanalyze: {kernels:,} kernels")
    for name, each in seconds.items():
        say(f"  {name} takes {median(each):.2f} s ({min(each):.2f} to {max(each):.2f})")
    for side in plan.sides_of(OPTRACE):
        share = Estimate(median(seconds[side.name]) / median(seconds["pandas"]))
        report.target(side.name, f"analyze of {kernels:,} kernels / pandas's time", share, 1 / 10)
