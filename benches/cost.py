"""What optrace costs in time, memory and disk, beside other profilers and against its targets.

    python benches/cost.py --optrace target/release/optrace

Run it with a Python that has torch. Intervals are 90%. The exit status is 1 if a side failed or
a trace is not whole, and else 3 if a target is missed.
"""

from __future__ import annotations

import argparse
import os
import shlex
import shutil
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path

from costs import analysis, jobs, startup, timing
from costs.plan import KINDS, KINDS_FOR_GPU, OPTRACE, WORKLOADS, Plan, Side
from costs.process import ALL_CORES
from costs.report import Report, say

PARTS = ["time", "end", "startup", "growth", "analyze"]
# The others are long, and need no GPU.
PARTS_ON_GPU = PARTS[:3]


def names_from(known: list[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(known)}")
        return text.split(",")

    return names


def executable(text: str) -> str:
    if not (path := shutil.which(text)):
        raise argparse.ArgumentTypeError(f"{text} is not an executable")
    return os.path.abspath(path)


def parse() -> argparse.Namespace:
    form = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=form)
    add = parser.add_argument
    add("--optrace", type=executable, action="append", required=True, help="each one is a side")
    add("--flags", default="", help="more for `optrace profile`: --flags=--shapes")
    device = "cuda" if os.path.exists("/dev/nvidiactl") else "cpu"
    add("--device", choices=["cuda", "cpu"], default=device)
    workloads = [workload.name for workload in WORKLOADS]
    for flag, known in [("--parts", PARTS), ("--workloads", workloads), ("--sides", KINDS)]:
        add(flag, type=names_from(known), help=f"some of {','.join(known)}")
    add("--processes", type=int, default=3, help="on each side of `time`")
    add("--rounds", type=int, default=10, help="of `time`")
    add("--repeats", type=int, default=1, help="of `end` and `analyze`; `startup` runs 2 more")
    add("--scale", type=float, default=1, help="multiplies the length of turns, jobs and traces")
    add("--cores", type=int, default=4, help="how many each side gets")
    add("--growth-device", choices=["cuda", "cpu"], default="cpu")
    add("--pandas", type=executable, default=sys.executable, metavar="PYTHON", help="has pandas")
    add("--json", type=Path, metavar="FILE", help="gets the raw figures")
    options = parser.parse_args()
    for name in ["processes", "repeats", "scale", "cores"]:
        if not getattr(options, name) > 0:
            parser.error(f"--{name} must be above 0")
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    for_gpu = KINDS_FOR_GPU + [workload.name for workload in WORKLOADS if workload.needs_gpu]
    barred = for_gpu if options.device == "cpu" else []
    for name in (options.sides or []) + (options.workloads or []):
        if name in barred:
            parser.error(f"{name} needs --device cuda")
    options.sides = options.sides or [kind for kind in KINDS if kind not in barred]
    options.workloads = options.workloads or [name for name in workloads if name not in barred]
    options.parts = options.parts or (PARTS_ON_GPU if options.device == "cuda" else PARTS)
    return options


def make_plan(options: argparse.Namespace, scratch: Path) -> Plan:
    sides, flags = [], tuple(shlex.split(options.flags))
    for kind in (kind for kind in KINDS if kind in options.sides):
        if kind != OPTRACE:
            sides.append(Side(kind, kind))
            continue
        for number, path in enumerate(options.optrace, 1):
            name = f"{kind} {number}" if len(options.optrace) > 1 else kind
            sides.append(Side(name, kind, path, flags))
            say(f"{name} is {path}")
    return Plan(
        device=options.device,
        sides=sides,
        workloads=[workload for workload in WORKLOADS if workload.name in options.workloads],
        cores=ALL_CORES[-options.cores :],
        processes=options.processes,
        rounds=options.rounds,
        repeats=options.repeats,
        scale=options.scale,
        scratch=scratch,
    )


def main() -> int:
    options = parse()
    report = Report(options.json)
    report.keep("options", {name: str(value) for name, value in vars(options).items()})
    with tempfile.TemporaryDirectory(prefix="optrace-cost-") as scratch:
        plan = make_plan(options, Path(scratch))
        say(f"each side gets {len(plan.cores)} of {len(ALL_CORES)} cores")
        is_warm = bool({"time", "end"} & set(options.parts))
        parts: dict[str, Callable[[], None]] = {
            "time": lambda: timing.run(plan, report),
            "end": lambda: jobs.end(plan, report),
            "startup": lambda: startup.run(plan, report, is_warm),
            "growth": lambda: jobs.growth(plan, report, options.growth_device),
            "analyze": lambda: analysis.run(plan, report, options.pandas),
        }
        for name in (name for name in PARTS if name in options.parts):
            began = time.monotonic()
            try:
                parts[name]()
            except (Exception, SystemExit) as error:  # the other parts still have figures to give
                report.problem(f"`{name}` failed: {error}\n{traceback.format_exc()}")
            say(f"`{name}` took {time.monotonic() - began:.0f} s")
    status = report.summarize()
    if left_out := [name for name in PARTS if name not in options.parts]:
        say(f"not run: --parts {','.join(left_out)}")
    return status


if __name__ == "__main__":
    sys.exit(main())
