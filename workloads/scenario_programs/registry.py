"""The programs by name, and where they leave their files."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path

PROGRAMS: dict[str, Callable[[], None]] = {}
NEED_A_GPU: set[str] = set()


def register(name: str, program: Callable[[], None], needs_a_gpu: bool) -> None:
    PROGRAMS[name] = program
    if needs_a_gpu:
        NEED_A_GPU.add(name)


def leave(file: str, contents: object) -> None:
    """A run by hand has no folder for it."""
    if logs := os.environ.get("OPTRACE_PROGRAM_LOGS"):
        Path(logs, file).write_text(json.dumps(contents, indent=1))
