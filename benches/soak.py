"""Records 50 million kernels, and checks their times and that memory stays flat. It needs DuckDB.

    python benches/soak.py --optrace target/release/optrace

Most kernels are replays of a graph, which come faster than Python can launch them. The status is 1
if a kernel is lost or has a bad time, or if the second half raises a peak of memory by a tenth.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from costs import usage

REPLAYED, LAUNCHED = 900, 100
# CUPTI converts the GPU's clock to the host's, and is this exact, in nanoseconds.
SKEW = 20_000
CHECKS = f"""
WITH timed AS (
    SELECT k.start, k.duration, r.start AS launched,
        lag(k.start + k.duration) OVER (ORDER BY k.dispatch) AS previous_end
    FROM read_parquet($folder || '/*/kernels-*.parquet') AS k
    LEFT JOIN read_parquet($folder || '/*/ranges-*.parquet') AS r
        ON r.id = if(k.replayed_in = 0, k.launch, k.replayed_in)
)
SELECT count(*) AS kernels, min(start - launched) AS least_delay_ns,
    max(previous_end - start) AS most_overlap_ns, max(duration) AS longest_ns,
    count_if(launched IS NULL) AS bad_owner,
    count_if(start < launched - {SKEW}) AS bad_start,
    count_if(start < previous_end - {SKEW}) AS bad_order,
    count_if(duration <= 0 OR start + duration > $ended + {SKEW}) AS bad_end
FROM timed
"""


def job(rounds: int) -> None:
    """Prints its pid, the share of its rounds that are done, and last the time."""
    import torch

    x, graph = torch.zeros(8).cuda(), torch.cuda.CUDAGraph()
    one = torch.ones(8).cuda()
    x.add_(one)
    graph_stream = torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(graph_stream):
        graph.capture_begin()
        for _ in range(REPLAYED):
            x.add_(one)
        graph.capture_end()
    torch.cuda.synchronize()
    for done in range(rounds):
        graph.replay()
        for _ in range(LAUNCHED):
            x.add_(one)
        if done % max(1, rounds // 200) == 0:
            print(json.dumps([os.getpid(), done / rounds]), flush=True)
    torch.cuda.synchronize()
    print(time.clock_gettime_ns(time.CLOCK_BOOTTIME), flush=True)


def record(optrace: str, rounds: int, folder: Path) -> tuple[list[list[int]], int]:
    """The peaks of program, collector and spool, halfway and at the end; and the last time."""
    command = [optrace, "profile", "--store", "parquet", "-o", str(folder), "--"]
    command += [sys.executable, __file__, f"--job={rounds}"]
    peaks, spool = [[0] * 3, [0] * 3], 0
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout
        for line in map(json.loads, process.stdout):
            if isinstance(line, list):
                spool = max(spool, usage.spool_bytes(folder))
                memory = map(usage.peak_resident_bytes, [line[0], process.pid])
                peaks[line[1] >= 0.5] = [*memory, spool]
    if process.returncode:
        sys.exit(f"the job ended with status {process.returncode}")
    return peaks, line


def soak(optrace: str, kernels: int) -> bool:
    duckdb, rounds = importlib.import_module("duckdb"), kernels // (REPLAYED + LAUNCHED)
    with tempfile.TemporaryDirectory() as scratch:
        began = time.monotonic()
        peaks, ended = record(optrace, rounds, Path(scratch))
        size = sum(file.stat().st_size for file in Path(scratch).rglob("*.parquet"))
        print(f"{time.monotonic() - began:.0f} s, {size / 1e6:.0f} MB", flush=True)
        for name, half, whole in zip(["program", "collector", "spool"], *peaks, strict=True):
            print(
                f"peak of the {name}: {half / 1e6:.0f} MB halfway, {whole / 1e6:.0f} MB at the end"
            )
        rows = duckdb.execute(CHECKS, {"folder": scratch, "ended": ended})
        found = dict(zip((it[0] for it in rows.description), rows.fetchone(), strict=True))
        state = f"SELECT finished, dropped, problems FROM '{scratch}/*/process.parquet'"
        states = duckdb.execute(state).fetchall()
    print(found, states)
    # Setting up launches a few more.
    is_whole = 0 <= found["kernels"] - rounds * (REPLAYED + LAUNCHED) < 10
    is_flat = all(whole <= 1.1 * half for half, whole in zip(*peaks, strict=True))
    is_sound = not any(count for name, count in found.items() if name.startswith("bad_"))
    return is_whole and is_flat and is_sound and states == [(True, 0, "[]")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default="optrace", help="the executable to measure")
    parser.add_argument("--kernels", type=int, default=50_000_000)
    parser.add_argument("--job", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.job:
        job(options.job)
    else:
        sys.exit(0 if soak(options.optrace, options.kernels) else 1)


if __name__ == "__main__":
    main()
