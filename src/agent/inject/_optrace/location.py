"""Tells the agent whose code is where; see src/agent/python/files.rs."""

from __future__ import annotations

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator

from _optrace import hooks

_FRAMEWORK, _LIBRARY, _USER = range(3)


def start() -> None:
    add_root(os.path.dirname(__file__))
    # It stands between the user's `with` and a framework's generator.
    _add(contextlib.__file__, _FRAMEWORK)
    own: dict[str, str] = {}
    with contextlib.suppress(OSError):  # the working folder may have gone
        own = _users_folders()
    for folder, hidden in own.items():
        _add(folder, _USER, hidden)
    for folder in _library_folders():
        if (prefix := os.path.join(folder, "")) not in own:
            _add(prefix, _LIBRARY)


def add_root(folder: str) -> None:
    """No range takes its line from the files below this folder."""
    _add(os.path.join(folder, ""), _FRAMEWORK)


def _users_folders() -> dict[str, str]:
    """Each with what its files' names leave out: all of the script's folder, and all that is above
    the working folder."""
    working = os.path.join(os.getcwd(), "")
    script = getattr(sys.modules.get("__main__"), "__file__", None) or next(iter(sys.argv), "")
    if not os.path.isfile(script) or os.path.dirname(script) == os.path.dirname(sys.executable):
        return {working: working}
    spellings = (os.path.join(working, script), os.path.abspath(script), os.path.realpath(script))
    folders = (os.path.join(os.path.dirname(spelling), "") for spelling in spellings)
    own = {folder: folder for folder in folders}
    own.setdefault(working, os.path.join(os.path.dirname(working[:-1]), ""))
    return own


def _library_folders() -> Iterator[str]:
    """The agent knows those that are called `site-packages` by itself."""
    yield os.path.dirname(os.__file__)
    yield os.path.dirname(sys.executable or os.__file__)  # the commands that packages bring
    if generated := os.environ.get("TORCHINDUCTOR_CACHE_DIR"):
        yield os.path.abspath(generated)
    for folder in map(str, sys.path):
        with contextlib.suppress(OSError):  # `pip install --target` fills a folder of any name
            if any(name.endswith(".dist-info") for name in os.listdir(folder)):
                yield folder


def _add(prefix: str, author: int, hidden: str | None = None) -> None:
    """The names of its files leave out `hidden`, which by default is all of the prefix."""
    length = len(os.fsencode(prefix if hidden is None else hidden))
    ctypes.PyDLL(hooks.AGENT).optrace_add_root(os.fsencode(prefix), author, length)
