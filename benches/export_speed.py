"""Times each export of a million kernels, and gives its size.

The trace is that of analyze_speed.py. This build exports it from its database and from Parquet,
and another build from the database.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from analyze_speed import repeat, warm
from growth import EXPORTS, ROOT, export, measure

MOST_SHARE = 0.2


def has_format(optrace: str, form: str) -> bool:
    return f"- {form}:" in subprocess.check_output([optrace, "export", "--help"], text=True)


def seconds_of(optrace: str, trace: str, form: str, folder: Path) -> float:
    os.sync()  # or writing back the last export would compete for the cores
    warm(folder / trace)
    usage = measure(optrace, f"export {trace} --format {form} -o written/", folder)
    files = filter(Path.is_file, (folder / "written").rglob("*"))
    size = sum(file.stat().st_size for file in files) / 1e6
    shutil.rmtree(folder / "written")
    times = f"{usage.seconds:5.1f} s of processor time, {usage.wall_seconds:5.1f} s"
    print(f"  {form:11} {times}, {size:5.0f} MB written  {optrace} from {trace}", flush=True)
    return usage.wall_seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default=str(ROOT / "target/release/optrace"))
    parser.add_argument("--against", help="another build, which exports the trace in turn")
    parser.add_argument("--kernels", type=int, default=1_000_000)
    parser.add_argument("--only", default="", help="a regular expression for the formats")
    options = parser.parse_args()
    optrace, worst = os.path.abspath(options.optrace), 0.0
    other = options.against and os.path.abspath(options.against)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        print(f"{repeat(folder / 'in.db', options.kernels):,} kernels")
        export(optrace, folder / "in.db", "parquet", folder / "parquet")
        for form in (form for form in EXPORTS if re.search(options.only, form)):
            ours = [seconds_of(optrace, trace, form, folder) for trace in ["in.db", "parquet"]]
            if other and has_format(other, form):
                theirs = seconds_of(other, "in.db", form, folder)
                worst = max(worst, ours[0] / theirs)
                shares = f"{ours[0] / theirs:.2f}, and {ours[1] / theirs:.2f} from Parquet"
                print(f"  {form:11} over the other build's time: {shares}", flush=True)
    if other:
        print(f"at most {MOST_SHARE}: {'met' if worst <= MOST_SHARE else 'MISSED'}")
    return 0 if worst <= MOST_SHARE else 1


if __name__ == "__main__":
    sys.exit(main())
