"""Measures what recording adds to an operator and to a scope, in about a millisecond."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from types import SimpleNamespace

import torch

from _optrace import agent, settings
from _optrace.backends.torch.labels import mark, named

# The records of all calls must fit into the one segment of a rehearsal.
_ROUNDS, _CALLS = 6, 32


def _time(call: Callable[[], object]) -> int:
    """A call's nanoseconds, in the round that was disturbed least."""
    rounds = []
    for _ in range(_ROUNDS):
        start = time.perf_counter_ns()
        for _ in range(_CALLS):
            call()
        rounds.append(time.perf_counter_ns() - start)
    return min(rounds) // _CALLS


def time_operator() -> int:
    """Takes one that calls no other."""
    return 0 if settings.is_attached else _time(functools.partial(torch.empty, 0, device="cpu"))


def measure(bare_operator: int) -> None:
    """The tier that sees operators must be on. `bare_operator` is from before it started."""
    if settings.is_attached:
        return  # the figures would be those of waiting for the GIL
    holder = SimpleNamespace(call=lambda: None)
    bare_scope = _time(holder.call)
    mark(holder, "call", named("rehearsal", counted=False))
    try:
        if not agent.begin_rehearsal():
            return
        operator, scope = time_operator() - bare_operator, _time(holder.call) - bare_scope
    finally:
        agent.library.optrace_end_rehearsal()
    agent.note("overhead", f"operator={max(operator, 0)} scope={max(scope, 0)}")
