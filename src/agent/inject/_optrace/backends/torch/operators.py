"""Starts the tier that sees operators."""

from __future__ import annotations

import ctypes
import os

import torch

from _optrace import agent, faults, hooks, scopes
from _optrace.backends.torch import native, overhead
from _optrace.dynamo import hidden
from _optrace.messages import warn

# The doctor and the harness know the fallback's warning by these words, and by " Cause: ".
_UNAVAILABLE = "the C++ tier is unavailable"


def start() -> None:
    bare = overhead.time_operator()
    try:
        scopes.native_tiers["torch"] = native.start()
    except native.UnavailableError as error:
        if not _fall_back(str(error)):
            return
    else:
        agent.note("tier", "c++")
    try:
        overhead.measure(bare)
    finally:
        agent.library.optrace_control_operators("torch" not in scopes.native_tiers)


def _fall_back(cause: str) -> bool:
    """Returns whether the fallback tier has started."""
    agent.note("tier", "python")
    try:
        native.start_fallback()
    except native.UnavailableError as error:
        agent.problem(
            f"{_UNAVAILABLE}, and so is the fallback tier: {error}. Only markers and GPU work are "
            f"recorded, and no operators. Cause: {cause}"
        )
        return False
    text = (
        f"{_UNAVAILABLE}, so the fallback tier records operators by name alone. Lost: the link "
        "from backward to forward and to its caller on another thread, overloads, collectives' "
        f"sizes, --shapes and --lines. Cause: {cause}"
    )
    warn(text)
    agent.note("warning", text)
    return True


def watch_switch() -> None:
    """Makes the trace partial if the program turns RecordFunction off, which hides operators."""
    is_on = ctypes.PyDLL(os.fsdecode(native.LIBRARY))["_ZN2at23isRecordFunctionEnabledEv"]
    is_on.restype = ctypes.c_bool
    reported = False

    def check() -> None:
        nonlocal reported
        if not reported and agent.recording[0] and not is_on():
            reported = True
            agent.problem("operators are not recorded while the program has RecordFunction off")

    after = hidden(lambda *_args, **_kwargs: faults.attempt(check, None))
    hooks.hook(torch.autograd, "_enable_record_function", after=after)
