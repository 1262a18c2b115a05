"""Measures the size of `analyze`'s page, and the time that Chromium takes to open it.

The trace is that of analyze_speed.py, with a million kernels: in its own steps, and all in one.
"""

import argparse
import os
import re
import shutil
import sqlite3
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from analyze_speed import ROOT, repeat

MOST_MEGABYTES = 5
MOST_SECONDS = 2
BROWSER = """chromium --headless --disable-gpu --no-first-run --disable-background-networking
    --disable-component-update --window-size=1400,900 --dump-dom""".split()
# It runs after the page's own script. Reading a height makes the browser lay the page out.
STOPWATCH = """<script>
if (document.querySelector(".tile") && document.body.offsetHeight)
  document.title = `${performance.now()} ms`;
</script>"""


def enclose(trace: Path) -> None:
    """Puts a range named `everything` around all that the trace holds."""
    with closing(sqlite3.connect(trace)) as database:
        (end,) = database.execute("SELECT value FROM rocpd_metadata WHERE tag = 'uuid'").fetchone()
        database.executescript(f"""
            INSERT INTO rocpd_event{end} (category_id, stack_id, parent_stack_id, extdata)
            SELECT category_id, (SELECT max(stack_id) + 1 FROM rocpd_event), 0,
                '{{"message": "everything"}}'
            FROM rocpd_event WHERE id = (SELECT event_id FROM rocpd_region LIMIT 1);
            INSERT INTO rocpd_region{end} (nid, pid, tid, start, end, name_id, event_id)
            SELECT nid, pid, tid, (SELECT min(start) - 1 FROM rocpd_region),
                (SELECT max(end) + 1 FROM rocpd_region), name_id, last_insert_rowid()
            FROM rocpd_region LIMIT 1;
        """)


def opening_seconds(page: Path) -> float:
    # Chromium refuses to start its sandbox as root.
    sandbox = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [*BROWSER, *sandbox, f"--user-data-dir={page.parent / 'browser'}", str(page)]
    seen = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    found = re.search(r"<title>([\d.]+) ms</title>", seen)
    if not found:
        sys.exit("the page did not draw itself")
    return float(found[1]) / 1000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default=str(ROOT / "target/release/optrace"))
    parser.add_argument("--trace", type=Path, help="a database that was made earlier")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    is_met = True
    with tempfile.TemporaryDirectory() as folder:
        trace, page = Path(folder, "trace.db"), Path(folder, "page.html")
        if options.trace:
            shutil.copyfile(options.trace, trace)
        else:
            repeat(trace, 1_000_000)
        enclose(trace)
        for name, flags in [("many steps", []), ("one step", ["--step", "everything"])]:
            command = [options.optrace, "analyze", str(trace), "--format", "html", *flags]
            html = subprocess.check_output(command)
            page.write_bytes(html + STOPWATCH.encode())
            seconds = [opening_seconds(page) for _ in range(options.rounds)]
            megabytes, median = len(html) / 1e6, statistics.median(seconds)
            spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
            print(f"{name}: {megabytes:.2f} MB, open in {median:.2f} s ({spread})")
            is_met &= megabytes < MOST_MEGABYTES and median < MOST_SECONDS
    print(f"under {MOST_MEGABYTES} MB and {MOST_SECONDS} s: {'met' if is_met else 'MISSED'}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
