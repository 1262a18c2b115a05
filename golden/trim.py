"""Makes a small recording out of a kept run: `python golden/trim.py KEPT RECORDING`.

It keeps what `--judge` reads, and of the database only what happened during the cases' measured
rounds. Rows are removed but never changed, except for those that describe the machine.
"""

from __future__ import annotations

import gzip
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

TRIM = """
CREATE TEMP TABLE spans AS SELECT start, end FROM regions
    WHERE extdata LIKE '{"message":"optrace.case %' AND parent_stack_id = 0
    AND extdata NOT LIKE '%/%';
DELETE FROM rocpd_region$ AS r
    WHERE NOT EXISTS (SELECT 1 FROM spans WHERE r.start BETWEEN spans.start AND spans.end);
DELETE FROM rocpd_event$ WHERE stack_id NOT IN (SELECT stack_id FROM regions);
DELETE FROM rocpd_kernel_dispatch$ WHERE event_id NOT IN (SELECT id FROM rocpd_event);
DELETE FROM rocpd_memory_copy$ WHERE event_id NOT IN (SELECT id FROM rocpd_event);
DELETE FROM rocpd_info_kernel_symbol$ WHERE id NOT IN (SELECT kernel_id FROM kernels);
UPDATE rocpd_info_node$ SET hostname = 'host', release = '', version = '', domain_name = '';
UPDATE rocpd_info_process$ SET command = 'python coverage_workload.py';
UPDATE rocpd_metadata$ SET value = 'libcupti.so' WHERE tag = 'optrace.tracer';
VACUUM;
"""


def compress(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(gzip.compress(source.read_bytes(), mtime=0))


def main(kept: Path, recording: Path) -> None:
    for pattern in ("plan.json", "attempts/*/attempt.json", "attempts/*/*.jsonl", "**/ncu.csv"):
        for file in kept.glob(pattern):
            compress(file, recording / f"{file.relative_to(kept)}.gz")
    for database in kept.glob("attempts/*/profile/*.db"):
        # Its own name holds the machine's.
        trim(database, recording / database.relative_to(kept).with_name("results.db.gz"))


def trim(database: Path, target: Path) -> None:
    if target.exists():
        sys.exit(f"{target} exists: a recording needs a new folder, and one database an attempt")
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copy(database, scratch))
        connection = sqlite3.connect(copy, isolation_level=None)
        (suffix,) = connection.execute("SELECT value FROM rocpd_metadata WHERE tag = 'uuid'")
        connection.executescript(TRIM.replace("$", suffix[0]))
        connection.close()
        compress(copy, target)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
