"""Starts the tier that sees operators."""

from __future__ import annotations

from _optrace import agent, scopes
from _optrace.backends.torch import native
from _optrace.messages import warn

# The doctor and the harness know the fallback's warning by these words, and by " Cause: ".
_UNAVAILABLE = "the C++ tier is unavailable"


def start() -> None:
    try:
        scopes.native_tiers["torch"] = native.load()
    except native.UnavailableError as error:
        _fall_back(str(error))
    else:
        agent.note("tier", "c++")


def _fall_back(cause: str) -> None:
    agent.note("tier", "python")
    try:
        native.start_fallback()
    except native.UnavailableError as error:
        agent.problem(
            f"{_UNAVAILABLE}, and so is the fallback tier: {error}. Only markers and GPU work are "
            f"recorded, and no operators. Cause: {cause}"
        )
    else:
        text = (
            f"{_UNAVAILABLE}, so the fallback tier records operators by name alone. Lost: the link "
            "from backward to forward and to its caller on another thread, overloads, --shapes "
            f"and --lines. Cause: {cause}"
        )
        warn(text)
        agent.note("warning", text)
