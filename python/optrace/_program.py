"""Runs the program `optrace`, which has all the logic."""

import functools
import subprocess
from collections.abc import Sequence
from importlib import metadata


class Error(Exception):
    """optrace has refused a file or a filter, or has no trace of a block. The text says why."""


@functools.cache
def _find() -> str:
    """The one from this package's wheel, whatever is on PATH. In a checkout, the one on PATH."""
    installed = metadata.distributions(name="optrace-profiler")
    files = (file for distribution in installed for file in distribution.files or ())
    return next((str(file.locate()) for file in files if file.name == "optrace"), "optrace")


def start(words: Sequence[str], *, is_apart: bool = False) -> "subprocess.Popen[bytes]":
    """One that `is_apart` gets no Ctrl-C from the terminal."""
    return subprocess.Popen(
        [_find(), *words],
        bufsize=0,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=is_apart,
    )


def run(words: Sequence[str]) -> str:
    """Gives what it prints."""
    with start(words) as program:
        printed, said = (text.decode(errors="replace") for text in program.communicate())
    if program.returncode != 0:
        cause = said.strip().removeprefix("optrace: ").removeprefix("error: ")
        raise Error(cause or f"optrace ended with status {program.returncode}")
    return printed
