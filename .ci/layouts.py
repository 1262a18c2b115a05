#!/usr/bin/env python3
"""Measures releases of torch, and writes their rows into src/agent/torch/layouts.txt.

    .ci/layouts.py 2.17.0             adds a release, whose wheel pip downloads
    .ci/layouts.py PATH/TO/torch      adds the release that is installed there
    .ci/layouts.py                    measures each release in the table again

It needs a C++ compiler, and imports no torch.
"""

import re
import runpy
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

AGENT = Path(__file__).resolve().parents[1] / "src/agent"
TABLE = AGENT / "torch/layouts.txt"
HEADING = (
    "# Written by .ci/layouts.py. Each row names a torch, and then has what layout.cpp prints."
)
# As in src/record/torch_layout.rs.
FLAGS = "-std=c++20 -w -DNDEBUG -fno-access-control -ffunction-sections -Wl,--gc-sections".split()
digest = runpy.run_path(str(AGENT / "inject/_optrace/backends/torch/headers.py"))["digest"]


def download(release: str, scratch: Path) -> Path:
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-cache-dir"]
    subprocess.run([*pip, "--dest", str(scratch), f"torch=={release}"], check=True)
    with zipfile.ZipFile(next(scratch.glob("torch-*.whl"))) as wheel:
        wanted = ("torch/include/", "torch/version.py")
        wheel.extractall(scratch, [name for name in wheel.namelist() if name.startswith(wanted)])
    return scratch / "torch"


def measure(torch: Path, scratch: Path) -> Iterator[str]:
    facts = runpy.run_path(str(torch / "version.py"))
    release, program = facts["__version__"].partition("+")[0], scratch / "layout"
    name = f"release={release} commit={facts['git_version']} headers={digest(str(torch))}"
    # Most wheels of 2.6 have the old ABI of the C++ library, and no later ones do.
    for abi in (0, 1) if release.startswith("2.6.") else (1,):
        compiler = ["c++", *FLAGS, f"-D_GLIBCXX_USE_CXX11_ABI={abi}", f"-isystem{torch}/include"]
        subprocess.run([*compiler, AGENT / "torch/layout.cpp", "-o", program], check=True)
        yield f"{name} cxx11_abi={abi} {subprocess.check_output([program], text=True).strip()}"


def release_of(row: str) -> str:
    return row.split()[0].removeprefix("release=")


def main() -> None:
    rows = TABLE.read_text().splitlines()[1:]
    for wanted in sys.argv[1:] or dict.fromkeys(map(release_of, rows)):
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            new = list(
                measure(Path(wanted) if "/" in wanted else download(wanted, scratch), scratch)
            )
        rows = [row for row in rows if release_of(row) != release_of(new[0])] + new
        rows.sort(key=lambda row: [int(part) for part in re.findall(r"\d+", release_of(row))])
        TABLE.write_text("\n".join([HEADING, *rows, ""]))
        print("measured torch", release_of(new[0]))


if __name__ == "__main__":
    main()
