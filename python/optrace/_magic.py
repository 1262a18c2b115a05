"""The cell magic `%%optrace`."""

from __future__ import annotations

import argparse
import linecache
import shlex
import sys
from typing import Any, NoReturn

from optrace._profile import profile
from optrace._trace import Trace


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise sys.modules["IPython.core.error"].UsageError(f"{message}\n{self.format_usage()}")


def load_ipython_extension(shell: Any) -> None:
    """`%load_ext optrace` calls this, and so does `import optrace` in IPython."""
    parser = _Parser(prog="%%optrace", add_help=False)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--as", metavar="NAME")
    parser.add_argument("--shapes", action="store_true")
    parser.add_argument("--lines", action="store_true")
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--max-size")

    def optrace(line: str, cell: str) -> Trace | None:
        """%%optrace [FOLDER] [--as NAME] [--shapes] [--lines] [--memory] [--max-size SIZE]

        Records the cell, and shows its trace as a page. `--as` keeps the trace in a variable.
        """
        options = vars(parser.parse_args(shlex.split(line)))
        number, variable = shell.execution_count - 1, options.pop("as")
        folder = options.pop("folder") or f"optrace-out/cell-{number}"
        # The magic's own line is the cell's first.
        name, source = f"<ipython-input-{number}>", "\n" + shell.transform_cell(cell)
        linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
        code = compile(source, name, "exec", dont_inherit=True)
        with profile(folder, **options) as recording:
            exec(code, shell.user_ns)
        trace = recording.load() if recording.failure is None else None
        if variable:
            shell.user_ns[variable] = trace
        return trace

    shell.register_magic_function(optrace, "cell")


def register_in_ipython() -> None:
    if (ipython := sys.modules.get("IPython")) and (shell := ipython.get_ipython()):
        load_ipython_extension(shell)
