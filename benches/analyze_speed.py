"""Times `optrace analyze` on 100,000 and on 1,000,000 kernels, and measures its peak memory.

The traces are the GPU recording in golden/, repeated with new ids and later times.
"""

import argparse
import gzip
import json
import os
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parent.parent
RECORDING = ROOT / "golden/database-0.1.0.db.gz"
MOST_SECONDS = 10
MOST_MEGABYTES = 500
MOST_GROWTH = 12
# Of the time of analyze_pandas.py.
MOST_SHARES = {"rocpd": 0.1, "parquet": 0.03}


class Run(NamedTuple):
    seconds: float
    processor_seconds: float
    peak_megabytes: float
    disk_megabytes: float
    ranges: int
    operators: list[dict[str, Any]]


def repeat(path: Path, kernels: int) -> int:
    """Writes a database with at least that many kernels, and returns their number."""
    path.write_bytes(gzip.decompress(RECORDING.read_bytes()))
    with closing(sqlite3.connect(path)) as database:

        def one(sql: str) -> int:
            return int(database.execute(sql).fetchone()[0])

        (suffix,) = database.execute(
            "SELECT value FROM rocpd_metadata WHERE tag = 'uuid'"
        ).fetchone()
        copies = -(-kernels // one("SELECT count(*) FROM rocpd_kernel_dispatch"))
        span = one("SELECT max(end) - min(start) FROM rocpd_region")
        events = one("SELECT max(id) FROM rocpd_event")
        ranges = one("SELECT max(stack_id) FROM rocpd_event")
        steps = {"start": span, "end": span, "event_id": events, "dispatch_id": events}
        steps |= {"stack_id": ranges, "parent_stack_id": ranges}
        # The recording's pages are smaller than those that the collector writes.
        database.executescript("PRAGMA page_size = 16384; VACUUM; PRAGMA journal_mode = OFF")
        for kind in ["event", "region", "kernel_dispatch", "memory_copy"]:
            table = f"rocpd_{kind}{suffix}"
            last = one(f"SELECT max(id) FROM {table}")
            own = steps | {"id": last}
            names = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
            # An id of 0 means none, and stays so.
            cells = [
                f"`{name}` + (`{name}` > 0) * :copy * {own[name]}" if name in own else name
                for name in names
            ]
            database.execute(f"CREATE TEMP TABLE first_{kind} AS SELECT * FROM {table}")
            sql = f"INSERT INTO {table} SELECT {', '.join(cells)} FROM first_{kind}"
            database.executemany(sql, ({"copy": copy} for copy in range(1, copies)))
        database.commit()
        return one("SELECT count(*) FROM rocpd_kernel_dispatch")


def warm(trace: Path) -> None:
    """A virtual machine may soon drop its cached files, and a run would then time the disk."""
    for path in [trace] if trace.is_file() else filter(Path.is_file, trace.rglob("*")):
        with path.open("rb") as file:
            while file.read(1 << 24):
                pass


def analyze(optrace: str, trace: Path, kernels: int) -> Run:
    warm(trace)
    with tempfile.TemporaryFile() as report:
        start = time.perf_counter()
        child = subprocess.Popen([optrace, "analyze", trace, "--format", "json"], stdout=report)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != 0:
            sys.exit(f"analyze ended with status {child.returncode}")
        report.seek(0)
        analysis = json.load(report)
    ledger = analysis["ledger"]
    if not ledger["kernels"] == ledger["attributed"] == kernels:
        sys.exit(f"expected {kernels} attributed kernels: {ledger}")
    peak, disk = usage.ru_maxrss * 1024 / 1e6, usage.ru_inblock * 512 / 1e6
    processor = usage.ru_utime + usage.ru_stime
    return Run(seconds, processor, peak, disk, ledger["ranges"], analysis["operators"])


def convert(optrace: str, database: Path, form: str) -> Path:
    if form == "rocpd":
        return database
    out = database.with_suffix(f".{form}")
    subprocess.run([optrace, "export", database, "--format", form, "-o", out], check=True)
    if form == "csv":
        # Only rocprofv3's files: rocprof-compute's would be read as a second copy.
        shutil.rmtree(out / "ml_api_trace")
        for file in out.glob("ml_api_trace_*"):
            file.unlink()
    return out


def pandas_seconds(python: str, database: Path) -> float:
    warm(database)
    start = time.perf_counter()
    script = Path(__file__).with_name("analyze_pandas.py")
    subprocess.run([python, script, database], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def beside_pandas(seconds: list[float], runs: dict[str, list[Run]]) -> bool:
    """`runs` are by format. Tells whether each meets its target."""
    theirs, is_met = statistics.median(seconds), True
    print(f"pandas takes {theirs:.1f} s ({min(seconds):.1f} to {max(seconds):.1f})")
    for form, own in runs.items():
        if own[0].operators != runs["rocpd"][0].operators:
            sys.exit(f"{form} gives other operators than the database")
        ours = statistics.median(run.seconds for run in own)
        print(f"  {form}: {ours:.2f} s, or {ours / theirs:.3f} of that", end="")
        if most := MOST_SHARES.get(form):
            is_met &= ours / theirs <= most
            print(f"; at most {most}: {'met' if ours / theirs <= most else 'MISSED'}", end="")
        print()
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default=str(ROOT / "target/release/optrace"))
    parser.add_argument("--against", help="another build, which reads the larger trace in turn")
    parser.add_argument("--kernels", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--format", choices=["rocpd", "parquet", "csv", "json"], default="rocpd")
    parser.add_argument("--pandas", help="a Python with pandas, which reads the database in turn")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        traces = {}
        for wanted in [options.kernels // 10, options.kernels]:
            database = Path(folder, f"{wanted}.db")
            kernels = repeat(database, wanted)
            traces[kernels] = convert(options.optrace, database, options.format)
        os.sync()  # or writing them back would compete for the cores
        rounds, others, of_pandas, of_database = [], [], [], []
        for _ in range(options.rounds):
            rounds.append([analyze(options.optrace, trace, n) for n, trace in traces.items()])
            if options.against:
                others.append(analyze(options.against, traces[kernels], kernels))
            if options.pandas:
                of_pandas.append(pandas_seconds(options.pandas, database))
                of_database.append(analyze(options.optrace, database, kernels))
    medians = []
    for kernels, runs in zip(traces, zip(*rounds, strict=True), strict=True):
        seconds, processor, megabytes, disk, ranges, _ = zip(*runs, strict=True)
        medians.append(statistics.median(seconds))
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        size = f"{kernels:,} kernels, {ranges[0]:,} ranges"
        print(f"{size}: {medians[-1]:.2f} s ({spread}), {max(megabytes):.0f} MB")
        print(f"  {statistics.median(processor):.2f} s of processor time", end=", ")
        print(f"{min(disk):.0f} to {max(disk):.0f} MB read from disk")
    if others:
        ratios = [
            ours[1].seconds / other.seconds for ours, other in zip(rounds, others, strict=True)
        ]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        print(f"over the other build's time: {statistics.median(ratios):.2f} ({spread})")
        theirs = statistics.median(other.seconds for other in others)
        print(f"  it takes {theirs:.2f} s and {max(it.peak_megabytes for it in others):.0f} MB")
    growth = medians[1] / medians[0]
    is_met = medians[1] < MOST_SECONDS and max(megabytes) < MOST_MEGABYTES and growth <= MOST_GROWTH
    print(f"ten times the input takes {growth:.1f} times as long")
    target = f"under {MOST_SECONDS} s, {MOST_MEGABYTES} MB and {MOST_GROWTH} times"
    print(f"{target}: {'met' if is_met else 'MISSED'}")
    if of_pandas:
        by_format = {"rocpd": of_database, options.format: [larger for _, larger in rounds]}
        is_met &= beside_pandas(of_pandas, by_format)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
