"""Runs the program `optrace`, which has all the logic."""

import subprocess
from collections.abc import Sequence
from importlib import metadata


class Error(Exception):
    """optrace has refused a file or a filter. The text names the cause."""


def _find() -> str:
    """The one from this package's wheel, whatever is on PATH. In a checkout, the one on PATH."""
    installed = metadata.distributions(name="optrace-profiler")
    files = (file for distribution in installed for file in distribution.files or ())
    return next((str(file.locate()) for file in files if file.name == "optrace"), "optrace")


def run(words: Sequence[str]) -> str:
    """Gives what it prints."""
    ran = subprocess.run(
        [_find(), *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if ran.returncode != 0:
        cause = ran.stderr.strip().removeprefix("optrace: ").removeprefix("error: ")
        raise Error(cause or f"optrace ended with status {ran.returncode}")
    return ran.stdout
