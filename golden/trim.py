"""Makes a recording out of a kept run: `python golden/trim.py KEPT RECORDING`.

It keeps what `--judge` reads, gzipped. It changes only what describes the machine, and changes that
alike in the database and in the workload's logs.
"""

from __future__ import annotations

import gzip
import json
import shutil
import sqlite3
import sys
import tempfile
from pathlib import Path

COMMAND = "python coverage_workload.py"
GPU = "1 " + "0" * 32
MACHINE = {"host": "host", "system release": "6", "system version": "1", "command": COMMAND}
DISGUISE = f"""
UPDATE rocpd_info_node$ SET hostname = 'host', release = '6', version = '1', domain_name = '';
UPDATE rocpd_info_process$ SET command = '{COMMAND}';
UPDATE rocpd_metadata$ SET value = 'libcupti.so' WHERE tag = 'optrace.tracer';
UPDATE rocpd_metadata$ SET value = '{GPU}' WHERE tag = 'optrace.gpu';
VACUUM;
"""


def store(data: bytes, target: Path) -> None:
    if target.exists():
        sys.exit(f"{target} exists: a recording needs a new folder, and one database an attempt")
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(gzip.compress(data, mtime=0))


def disguised_log(log: Path) -> bytes:
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    for entry in entries:
        if facts := entry.get("process"):
            facts.update(MACHINE, **({"gpu": GPU} if "gpu" in facts else {}))
    return "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries).encode()


def disguised_database(database: Path) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copy(database, scratch))
        connection = sqlite3.connect(copy, isolation_level=None)
        (suffix,) = connection.execute("SELECT value FROM rocpd_metadata WHERE tag = 'uuid'")
        connection.executescript(DISGUISE.replace("$", suffix[0]))
        connection.close()
        return copy.read_bytes()


def main(kept: Path, recording: Path) -> None:
    for pattern in ("plan.json", "attempts/*/attempt.json", "attempts/*/*.jsonl", "**/ncu.csv"):
        for file in kept.glob(pattern):
            data = disguised_log(file) if file.suffix == ".jsonl" else file.read_bytes()
            store(data, recording / f"{file.relative_to(kept)}.gz")
    for database in kept.glob("attempts/*/profile/*.db"):
        # Its own name holds the machine's.
        target = recording / database.relative_to(kept).with_name("results.db.gz")
        store(disguised_database(database), target)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
