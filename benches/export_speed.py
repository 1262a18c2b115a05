"""Times each export of a million kernels, and gives its size.

The trace is that of analyze_speed.py.
"""

import argparse
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from analyze_speed import repeat, warm
from growth import EXPORTS, ROOT, measure


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default=str(ROOT / "target/release/optrace"))
    parser.add_argument("--against", help="another build, which exports the trace in turn")
    parser.add_argument("--kernels", type=int, default=1_000_000)
    parser.add_argument("--only", default="", help="a regular expression for the formats")
    options = parser.parse_args()
    builds = [os.path.abspath(it) for it in [options.optrace, options.against] if it]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        print(f"{repeat(folder / 'in.db', options.kernels):,} kernels")
        for form in (form for form in EXPORTS if re.search(options.only, form)):
            for build in builds:
                warm(folder / "in.db")
                usage = measure(build, f"export in.db --format {form} -o written/", folder)
                files = filter(Path.is_file, (folder / "written").rglob("*"))
                size = sum(file.stat().st_size for file in files) / 1e6
                shutil.rmtree(folder / "written")
                times = f"{usage.seconds:5.1f} s of processor time, {usage.wall_seconds:5.1f} s"
                print(f"  {form:11} {times}, {size:5.0f} MB written  {build}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
