"""Counts optimizer steps for a window. With several optimizers, the one furthest on counts."""

from __future__ import annotations

import functools
import threading
import weakref
from typing import Any

from torch.compiler import is_dynamo_compiling

from _optrace import agent, faults
from _optrace.backends.torch.wrapping import AnyFunction
from _optrace.dynamo import hidden, transparent

_counts: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_most = 0
_thread = threading.local()


def counted(step: AnyFunction) -> AnyFunction:
    """A step inside another, such as a base class's, is part of it."""

    @functools.wraps(step)
    @transparent
    def counted_step(self: Any, *args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or getattr(_thread, "stepping", False):
            return step(self, *args, **kwargs)
        try:
            _thread.stepping = True
            result = step(self, *args, **kwargs)
        finally:
            _thread.stepping = False
        faults.attempt(functools.partial(_count, self), None)
        return result

    return counted_step


@hidden
def _count(optimizer: Any) -> None:
    global _most
    # One that replaces all others goes on from their count.
    count = _counts[optimizer] = _counts.get(optimizer, 0 if _counts else _most) + 1
    _most = max(_most, count)
    agent.steps_finished(_most)
