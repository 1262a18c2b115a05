"""Counts steps for a window. With several optimizers, the one furthest on counts.

From the program's first `optrace.step()` on, only those calls count.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

from _optrace import agent, faults
from _optrace.dynamo import hidden

# By id: an optimizer's steps, and a reference that removes the entry when it dies.
_counts: dict[int, tuple[int, weakref.ref[Any]]] = {}
_most = 0
_marked = 0


@hidden
def finished(_result: object, /, *args: Any, **_kwargs: Any) -> None:
    if not _marked:
        faults.attempt(functools.partial(_count, args[0]), None)


@hidden
def marked(_result: None) -> None:
    global _marked
    _marked += 1
    agent.steps_finished(_marked)


def _count(optimizer: Any) -> None:
    global _most
    key = id(optimizer)
    if key in _counts:
        count, reference = _counts[key]
    else:
        # One that replaces all others goes on from their count.
        count = 0 if _counts else _most
        # `pop` gets the dead reference as its default, and runs no Python frame.
        reference = weakref.ref(optimizer, functools.partial(_counts.pop, key))
    _counts[key] = count + 1, reference
    _most = max(_most, count + 1)
    agent.steps_finished(_most)
