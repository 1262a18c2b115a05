"""Measures the bytes that a range takes in Parquet, in a database, and in torch.profiler's gzip.

It runs the jobs of real_jobs.py with --shapes. On a CPU their models are tiny, and have no kernels.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch

import real_jobs


def run_job(name: str, steps: int, chrome_trace: str | None) -> None:
    has_a_gpu = torch.cuda.is_available()
    with torch.device("cuda" if has_a_gpu else "cpu"):
        step = real_jobs.JOBS[name](not has_a_gpu)
    profiler = torch.profiler.profile(record_shapes=True)
    if chrome_trace:
        profiler.start()
    for _ in range(steps):
        step()
    if chrome_trace:
        profiler.stop()
        profiler.export_chrome_trace(chrome_trace)


def size(path: Path) -> int:
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())


def measure(optrace: str, name: str, steps: int, folder: Path) -> str:
    job = [sys.executable, __file__, "--steps", str(steps), "--job", name]
    parquet, rocpd, chrome = folder / "parquet", folder / "results.db", folder / "chrome.json.gz"
    commands: list[list[str | Path]] = [
        [optrace, "profile", "--store", "parquet", "--shapes", "-o", parquet, "--", *job],
        [optrace, "export", parquet, "--format", "rocpd", "-o", rocpd],
        [*job, "--chrome-trace", chrome],
        [optrace, "analyze", parquet, "--format", "json"],
    ]
    *_, report = [subprocess.check_output(command) for command in commands]
    ledger = json.loads(report)["ledger"]
    if ledger["partial"]:
        sys.exit(f"the trace of {name} is partial: {ledger['problems']}")
    sizes = " | ".join(f"{size(it) / ledger['ranges']:.1f}" for it in (parquet, rocpd, chrome))
    return f"| {name} | {ledger['ranges']:,} | {ledger['kernels']:,} | {sizes} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default="optrace")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--job", help=argparse.SUPPRESS)
    parser.add_argument("--chrome-trace", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.job:
        return run_job(arguments.job, arguments.steps, arguments.chrome_trace)
    print("| Job | Ranges | Kernels | Parquet | rocpd | torch.profiler, gzipped |")
    for name in real_jobs.JOBS:
        with tempfile.TemporaryDirectory() as folder:
            print(measure(arguments.optrace, name, arguments.steps, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
