"""Counts steps for a window. An optimizer's step counts unless another's has since its last.

So the most frequent of those that take turns counts, and a later one takes over from an idle one.
From the program's first `optrace.step()` on, only those calls count.
"""

from __future__ import annotations

import functools
import weakref
from typing import Any

from _optrace import agent, faults
from _optrace.dynamo import hidden

# By id: the count at an optimizer's last step, and a reference that removes the entry when it dies.
_counts: dict[int, tuple[int, weakref.ref[Any]]] = {}
_steps = 0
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
    global _steps
    key = id(optimizer)
    if key in _counts:
        seen, reference = _counts[key]
        _steps += seen == _steps
    else:
        # Beside others, it may be only their follower.
        _steps += not _counts
        # `pop` gets the dead reference as its default, and runs no Python frame.
        reference = weakref.ref(optimizer, functools.partial(_counts.pop, key))
    _counts[key] = _steps, reference
    agent.steps_finished(_steps)
