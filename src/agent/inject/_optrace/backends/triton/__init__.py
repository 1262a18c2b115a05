"""The Triton backend. It does nothing until the program imports Triton."""

from __future__ import annotations

import os

from _optrace import imports, registry
from _optrace.messages import warn

TYPE_CHECKING = False  # importing `typing` would slow every Python's start
if TYPE_CHECKING:
    from types import ModuleType


def _instrument(triton: ModuleType) -> None:
    from _optrace import location, scopes

    try:
        scopes.ensure_python_tier()
    except OSError as error:
        warn(f"Triton is not marked: ROCTX bindings not found; the agent gives them: {error}")
        return
    from _optrace.backends.triton import launches

    location.add_root(os.path.dirname(triton.__file__ or ""))
    launches.install()


def _install() -> None:
    if "OPTRACE_BACKENDS" in os.environ:  # by default, its absence is nothing to warn of
        from importlib.util import find_spec

        if find_spec("triton") is None:
            warn("Triton is not installed, so its backend has nothing to mark")
    imports.after_import("triton", _instrument)


registry.register("triton", _install)
