"""Checks that ten times the ranks, names or steps take at most twelve times the processor time.

The inputs are made-up traces of a training job, converted to a database or a folder of Parquet
files for each rank.
"""

import argparse
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
MOST_GROWTH = 12
# Of what one rank is exported to, by store.
ENDINGS = {"rocpd": "_results.db", "parquet": ""}
EXPORTS = ["csv", "json", "rocpd", "parquet", "analysis-db", "perfetto", "otf2", "folded"]
COMMANDS = [
    "analyze IN",
    "analyze IN --all --by step,source,operator,layer,shape,kernel,rank,collective,roofline",
    "analyze IN --format json",
    "analyze IN --format html",
    "analyze MERGED",
    "summary IN",
    "diff IN IN",
    "diff IN IN --format json",
    "diff IN IN --format html",
    *(f"export IN --format {form} -o OUT" for form in EXPORTS),
]


class Job(NamedTuple):
    ranks: int = 1
    steps: int = 10
    # The operators of one step, each in a range and with a kernel.
    width: int = 5
    has_distinct_names: bool = False
    # Its kernels take longer, and the others wait for it.
    straggler: int | None = None


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    wall_seconds: float


def job_of(axis: str, size: int) -> Job:
    if axis == "names":
        return Job(width=size // 10, has_distinct_names=True)
    if axis == "ranks":
        return Job(ranks=size, has_distinct_names=True, straggler=3)
    return Job(steps=size)


def events(job: Job, rank: int) -> Iterator[dict[str, Any]]:
    """In torch.profiler's layout. Times are microseconds."""
    now, link = 1000.0 + rank / 1000, 0
    delay = 0 if job.straggler is None else 6
    own_delay = delay if rank == job.straggler else 0

    def event(category: str, name: str, start: float, length: float, **args: Any) -> dict[str, Any]:
        where = {"pid": 1000 + rank, "tid": 1000 + rank}
        return dict(ph="X", cat=category, name=name, ts=start, dur=length, args=args, **where)

    def launch(operator: str, kernel: str, length: float, **args: Any) -> Iterator[dict[str, Any]]:
        ids = {"External id": link}
        yield event("cpu_op", operator, now + 1, 10, **ids, **args)
        yield event("kernel", kernel, now + 6, length, device=0, stream=7, **ids, **args)

    for step in range(job.steps):
        start = now
        for place in range(job.width):
            link += 1
            # Not a plain number, which `analyze` would fold.
            digest = zlib.crc32(f"{rank} {link}".encode())
            name = f"x{digest:08x}x" if job.has_distinct_names else f"x{place % 100}"
            yield event("user_annotation", f"part {name}", now, 15)
            yield from launch("aten::neg", f"negate_{place % 5}", 17 + link % 3 + own_delay)
            now += 20 + own_delay
        link += 1
        sizes = {"In msg nelems": 1024, "Out msg nelems": 1024, "dtype": "Float"}
        group = {"Process Group Name": "0", "Group size": job.ranks}
        kernel = "ncclDevKernel_AllReduce_Sum_f32_RING_LL"
        wait = (delay - own_delay) * job.width
        yield from launch("nccl:all_reduce", kernel, 10 + step % 7 + wait, **sizes, **group)
        now += wait
        yield event("user_annotation", "Optimizer.step#SGD.step", now + 30, 5)
        now += 40
        yield event("user_annotation", f"ProfilerStep#{step}", start - 1, now - start)


def write_rank(optrace: str, job: Job, rank: int, store: str, out: Path) -> None:
    trace = out.with_suffix(".trace.json")
    # One event at a time, as a child's peak memory starts at its parent's.
    with trace.open("w") as file:
        file.write(f'{{"distributedInfo": {{"rank": {rank}}}, "traceEvents": [')
        for index, event in enumerate(events(job, rank)):
            file.write("," * (index > 0) + json.dumps(event))
        file.write("]}")
    export(optrace, trace, store, out)
    trace.unlink()


def export(optrace: str, trace: Path, store: str, out: Path) -> None:
    command = [optrace, "export", str(trace), "--format", store, "-o", str(out)]
    if (ran := subprocess.run(command, capture_output=True, text=True)).returncode != 0:
        sys.exit(ran.stderr)


def make(optrace: str, job: Job, store: str, folder: Path, merges: bool) -> None:
    (folder / "IN").mkdir(parents=True)
    for rank in range(job.ranks):
        write_rank(optrace, job, rank, store, folder / f"IN/{rank}{ENDINGS[store]}")
    if merges:
        export(optrace, folder / "IN", "rocpd", folder / "MERGED")
    table = subprocess.check_output(
        [optrace, "analyze", "IN", "--by", "kernel", "--format", "csv"], cwd=folder, text=True
    )
    header, *rows = (line.split(",") for line in table.splitlines())
    kernels = sum(int(row[header.index("calls")]) for row in rows)
    if kernels != job.ranks * job.steps * (job.width + 1):
        sys.exit(f"optrace found {kernels} kernels in {job}")


def measure(optrace: str, command: str, folder: Path) -> Usage:
    words, start = [optrace, *command.split()], time.perf_counter()
    with tempfile.TemporaryFile("w+") as messages:
        child = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=messages)
        _, status, usage = os.wait4(child.pid, 0)
        wall_seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != 0:
            messages.seek(0)
            sys.exit(f"`{command}` ended with status {child.returncode}: {messages.read()}")
    shutil.rmtree(folder / "OUT", ignore_errors=True)
    (folder / "OUT").unlink(missing_ok=True)
    return Usage(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, wall_seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default=str(ROOT / "target/release/optrace"))
    for axis, size in [("ranks", 1000), ("names", 100_000), ("steps", 10_000)]:
        parser.add_argument(f"--{axis}", type=int, default=size, help="the larger size, or 0")
    parser.add_argument("--store", choices=ENDINGS, default="rocpd", help="of the inputs")
    parser.add_argument("--only", default="", help="a regular expression for the commands")
    parser.add_argument("--rounds", type=int, default=3, help="the fastest counts")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the inputs for later runs")
    options = parser.parse_args()
    optrace = os.path.abspath(options.optrace)
    commands = [command for command in COMMANDS if re.search(options.only, command)]
    worst = 0.0
    with tempfile.TemporaryDirectory() as temporary:
        for axis in ["ranks", "names", "steps"]:
            if not (size := getattr(options, axis)):
                continue
            folders, merges = [], (axis, options.store) == ("ranks", "rocpd")
            for each in [size // 10, size]:
                name = f"{options.store}-{axis}-{each}"
                folders.append((options.keep or Path(temporary)).resolve() / name)
                if not folders[-1].exists():
                    make(optrace, job_of(axis, each), options.store, folders[-1], merges)
            print(f"{size // 10:,} and {size:,} {axis}")
            for command in commands:
                if "MERGED" in command and not merges:
                    continue
                rounds = [
                    [measure(optrace, command, folder) for folder in folders]
                    for _ in range(options.rounds)
                ]
                small, large = map(min, zip(*rounds, strict=True))
                growth = large.seconds / small.seconds
                worst = max(worst, growth)
                times = f"{small.seconds:6.2f} s {large.seconds:6.2f} s {growth:5.1f} times"
                print(f"  {times} {large.megabytes:5.0f} MB  {command}", flush=True)
    print(f"at most {MOST_GROWTH} times: {'met' if worst <= MOST_GROWTH else 'MISSED'}")
    return 0 if worst <= MOST_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
