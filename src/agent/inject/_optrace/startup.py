"""Runs in every Python below `optrace profile`, so it loads nothing heavy."""

from __future__ import annotations

import atexit
import os
import sys

from _optrace import hooks, imports, registry
from _optrace.messages import warn


def start() -> None:
    if "OPTRACE_SPOOL" not in os.environ or not backends():
        return
    try:
        start_hooks()
    except (ImportError, OSError) as error:
        atexit.register(_explain, error)
        return
    select(backends())


def backends() -> str:
    return os.environ.get("OPTRACE_BACKENDS", "torch,triton")


def start_hooks() -> None:
    hooks.start()
    imports.start()
    atexit.register(hooks.unobserved(_finish))  # the first to be registered runs last


def select(backends: str | list[str]) -> None:
    """Installs the backends named in a list or a comma-separated string."""
    entries = backends.split(",") if isinstance(backends, str) else backends
    names = [name for name in map(str.strip, entries) if name]
    if names:
        registry.install(names)


def _explain(error: Exception) -> None:
    """A Python that uses no framework has lost nothing."""
    if sys.modules.keys() & {"torch", "triton"}:
        warn(f"the operators of process {os.getpid()} were not recorded: {error}")


def _finish() -> None:
    agent = sys.modules.get("_optrace.agent")
    if agent is not None:
        agent.finish()
