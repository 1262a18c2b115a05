"""Keeps faults in our hooks from the program."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable
from typing import TypeVar

from _optrace import agent
from _optrace.dynamo import hidden, unseen
from _optrace.messages import warn

Result = TypeVar("Result")

_warned = False


@hidden
def attempt(action: Callable[[], Result], fallback: Result) -> Result:
    """Runs `action`, which must be safe to repeat. A fault is counted, and gives `fallback`.

    A signal handler's exception can surface here too, and belongs to the program. It is told
    apart by coming from the program's own code, and not coming again.
    """
    global _warned
    try:
        return unseen(action)
    except RecursionError:
        raise  # the agent runs the helper again, with room beyond the program's limit
    except Exception as error:
        if _is_foreign(error) and _succeeds(action):
            raise
        agent.library.optrace_fault()
        if not _warned:
            _warned = True
            cause = "".join(traceback.format_exception_only(error)).strip()
            warn(f"a hook failed, and the program goes on without it: {cause}")
        return fallback


@hidden
def _is_foreign(error: Exception) -> bool:
    ours = os.path.dirname(__file__)
    frames = traceback.walk_tb(error.__traceback__)
    return any(not frame.f_code.co_filename.startswith(ours) for frame, _ in frames)


@hidden
def _succeeds(action: Callable[[], object]) -> bool:
    try:
        unseen(action)
    except Exception:
        return False
    return True
