"""The user's line is that of the innermost frame outside this package and every framework."""

from __future__ import annotations

import os
import sys
from types import FrameType

_roots = [os.path.dirname(__file__) + os.sep]


class _BaseNames(dict[str, bytes]):
    """A source file's base name; empty for a file under a root. The agent reads it too."""

    def __missing__(self, path: str) -> bytes:
        name = "" if path.startswith(tuple(_roots)) else os.path.basename(path)
        return self.setdefault(path, name.encode(errors="replace"))


base_names = _BaseNames()


def add_root(folder: str) -> None:
    root = os.path.join(folder, "")
    if root not in _roots:
        _roots.append(root)
        for path in [path for path in base_names if path.startswith(root)]:
            _retired.append(base_names.pop(path))


# The agent may still point into a name that has left `base_names`.
_retired: list[bytes] = []


def user_location() -> tuple[str, int]:
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if name := base_names[frame.f_code.co_filename]:
            return name.decode(), frame.f_lineno or 0
        frame = frame.f_back
    return "python.dispatch", 0
