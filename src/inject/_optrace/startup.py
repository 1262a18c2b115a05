"""Runs in every Python below `optrace profile`, so it loads nothing heavy."""

from __future__ import annotations

import atexit
import os
import sys

from _optrace import registry


def start() -> None:
    if "OPTRACE_SPOOL" not in os.environ:
        return
    atexit.register(_finish)  # the first to be registered runs last
    select(os.environ.get("OPTRACE_BACKENDS", "torch,triton"))


def select(backends: str | list[str]) -> None:
    """Installs the backends named in a list or a comma-separated string."""
    entries = backends.split(",") if isinstance(backends, str) else backends
    names = [name for name in map(str.strip, entries) if name]
    if names:
        registry.install(names)


def _finish() -> None:
    agent = sys.modules.get("_optrace.agent")
    if agent is not None:
        agent.finish()
