"""Analyses a job of 1,024 ranks with 20,000 kernels each, one of which is a straggler.

The job is that of growth.py, with two ranges for each kernel. As databases, it takes about 12 GB.
"""

import argparse
import json
import os
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from growth import ENDINGS, ROOT, Job, export, measure, write_rank

MOST_SECONDS = 60
MOST_MEGABYTES = 1000


def copy_rank(original: Path, rank: int, copy: Path) -> None:
    with closing(sqlite3.connect(original)) as database:
        (guid,) = database.execute("SELECT guid FROM rocpd_info_process").fetchone()
    # The last group of the GUID is in the tables' names too.
    old, new = guid[-12:], f"{rank:012x}"
    copy.write_bytes(original.read_bytes().replace(old.encode(), new.encode()))
    suffix = guid.replace(old, new).replace("-", "_")
    with closing(sqlite3.connect(copy)) as database:
        database.execute("PRAGMA synchronous = OFF")
        sql = f"UPDATE rocpd_metadata_{suffix} SET value = ? WHERE tag = 'optrace.rank'"
        database.execute(sql, [rank])
        database.execute(f"UPDATE rocpd_info_process_{suffix} SET pid = ?", [1000 + rank])
        database.commit()


def make(optrace: str, job: Job, straggler: int, store: str, folder: Path) -> None:
    (folder / "IN").mkdir(parents=True)
    usual, late = folder / "usual.db", folder / "late.db"
    write_rank(optrace, job, 0, "rocpd", usual)
    write_rank(optrace, job, straggler, "rocpd", late)
    for rank in range(job.ranks):
        database = folder / f"IN/{rank}_results.db"
        copy_rank(late if rank == straggler else usual, rank, database)
        if store != "rocpd":
            export(optrace, database, store, folder / f"IN/{rank}")
            database.unlink()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default=str(ROOT / "target/release/optrace"))
    parser.add_argument("--ranks", type=int, default=1024)
    parser.add_argument("--store", choices=ENDINGS, default="rocpd")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the input for later runs")
    options = parser.parse_args()
    optrace, straggler = os.path.abspath(options.optrace), options.ranks * 2 // 3
    job = Job(ranks=options.ranks, steps=40, width=499, straggler=straggler)
    with tempfile.TemporaryDirectory() as temporary:
        folder = (options.keep or Path(temporary)).resolve() / f"{options.store}-job-{job.ranks}"
        if not folder.exists():
            make(optrace, job, straggler, options.store, folder)
        usage = measure(optrace, "analyze IN -o report.json", folder)
        report = json.loads((folder / "report.json").read_text())
    kernels, named = report["ledger"]["attributed"], [it["rank"] for it in report["stragglers"]]
    if kernels != job.ranks * job.steps * (job.width + 1) or named != [straggler]:
        sys.exit(f"optrace found {kernels} kernels and the stragglers {named} in {job}")
    print(f"{job.ranks:,} ranks, {kernels:,} kernels, {report['ledger']['ranges']:,} ranges")
    print(f"  {usage.wall_seconds:.1f} s, {usage.seconds:.1f} s of processor time", end=", ")
    print(f"{usage.megabytes:.0f} MB; rank {straggler} is named")
    is_met = usage.wall_seconds < MOST_SECONDS and usage.megabytes < MOST_MEGABYTES
    print(f"under {MOST_SECONDS} s and {MOST_MEGABYTES} MB: {'met' if is_met else 'MISSED'}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
