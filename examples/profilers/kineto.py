"""Runs a script under torch.profiler: `python kineto.py OUT PYTHON SCRIPT [WORD...]`.

It is the launcher of kineto.toml, and a start for one that runs another device's profiler.
"""

import runpy
import sys
from pathlib import Path

import torch
from torch.profiler import profile


def main() -> None:
    out, _python, *sys.argv = sys.argv[1:]
    with profile() as session:
        # With this flag set, compiled code emits ranges that the reference does not have.
        torch.autograd.profiler._set_is_profiler_enabled(False)
        runpy.run_path(sys.argv[0], run_name="__main__")
    session.export_chrome_trace(str(Path(out, "trace.json")))


if __name__ == "__main__":
    main()
