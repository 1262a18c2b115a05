"""Starts the tier that sees operators."""

from __future__ import annotations

from _optrace import agent, scopes
from _optrace.backends.torch import native
from _optrace.messages import warn


def start() -> None:
    try:
        scopes.native_tiers["torch"] = native.load()
    except native.UnavailableError as error:
        text = (
            "the C++ tier is unavailable, so the Python fallback tier runs. Lost: operators called "
            "by other operators or on other threads, autograd nodes, and the link from backward "
            "to forward. The program also runs slower, and under a dispatch mode torch computes a "
            f"few operators in another way, which changes their last digits. Cause: {error}"
        )
        warn(text)
        agent.note("tier", "python")
        agent.note("warning", text)
        from _optrace.backends.torch import fallback

        fallback.install()
    else:
        agent.note("tier", "c++")
