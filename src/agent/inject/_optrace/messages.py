"""Warnings. They bypass `warnings`, which the program may have silenced or made fatal."""

import sys


def warn(text: str) -> None:
    try:
        sys.stderr.write(f"optrace: warning: {text}\n")
    except (AttributeError, OSError, ValueError):
        return  # the program has closed its standard error
