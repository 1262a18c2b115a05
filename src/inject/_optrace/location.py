"""The user's line is that of the innermost frame outside this package and every framework."""

from __future__ import annotations

import os
import sys
from types import FrameType

# The agent reads this list too, and makes the same search for most scopes.
roots = [os.fsencode(os.path.dirname(__file__) + os.sep)]


def add_root(folder: str) -> None:
    root = os.fsencode(os.path.join(folder, ""))
    if root not in roots:
        roots.append(root)


def user_location() -> tuple[str, int]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        path = frame.f_code.co_filename
        if not path.encode(errors="surrogateescape").startswith(tuple(roots)):
            return os.path.basename(path), frame.f_lineno or 0
        frame = frame.f_back
    return "python.dispatch", 0
