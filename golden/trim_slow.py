"""Makes small recordings out of a run of benches/slow_steps.py.

Run it as `python -m golden.trim_slow RUN RECORDINGS`.
It keeps two steps of each case. Of the operators inside other operators, it keeps only those that
lead to the GPU's work or to a call of its runtime. `optrace` must be on PATH.
"""

import json
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from golden.trim import store

STEPS = "6-7"
TRIM = """
CREATE TEMP TABLE needed AS WITH RECURSIVE up(id) AS (
    SELECT stack_id FROM kernels UNION SELECT stack_id FROM memory_copies
    UNION SELECT stack_id FROM regions WHERE category NOT LIKE 'MARKER%'
    UNION SELECT parent_stack_id FROM rocpd_event JOIN up ON stack_id = up.id
) SELECT id FROM up;
CREATE TEMP TABLE inner_ranges AS WITH RECURSIVE down(id) AS (
    SELECT stack_id FROM regions
        WHERE extdata LIKE '%aten::%' OR extdata LIKE '%autograd::engine%'
        OR extdata LIKE '%compiling%'
    UNION SELECT stack_id FROM rocpd_event JOIN down ON parent_stack_id = down.id
) SELECT stack_id AS id FROM rocpd_event WHERE parent_stack_id IN down;
DELETE FROM rocpd_event$ WHERE stack_id IN inner_ranges AND stack_id NOT IN needed;
DELETE FROM rocpd_region$ WHERE event_id NOT IN (SELECT id FROM rocpd_event);
UPDATE rocpd_info_node$ SET hostname = 'host', release = '', version = '', domain_name = '',
    machine_id = 'host';
UPDATE rocpd_info_process$ SET command = 'python slow_job.py';
UPDATE rocpd_metadata$ SET value = 'libcupti.so' WHERE tag = 'optrace.tracer';
DELETE FROM rocpd_metadata$ WHERE tag = 'optrace.gpu';
PRAGMA page_size = 65536;
VACUUM;
"""


def trim(recording: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        cut = Path(scratch, "cut.db")
        flags = ["--steps", STEPS, "--format", "rocpd", "-o", str(cut)]
        subprocess.run(["optrace", "export", str(recording), *flags], check=True)
        with closing(sqlite3.connect(cut, isolation_level=None)) as database:
            (suffix,) = database.execute("SELECT value FROM rocpd_metadata WHERE tag = 'uuid'")
            database.executescript(TRIM.replace("$", suffix[0]))
        store(cut.read_bytes(), target)


def main(run: Path, recordings: Path) -> None:
    for row in json.loads((run / "measured.json").read_text()):
        trim(run / row["case"], recordings / f"{row['case']}.db.gz")
    shutil.copyfile(run / "measured.json", recordings / "measured.json")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
