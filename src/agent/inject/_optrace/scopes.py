"""Opens scopes on the right tier.

A scope around one call comes from a sink's `mark`. `push` and `pop` are for a scope whose two
ends are separate events.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from _optrace.agent import Sink


class Label(NamedTuple):
    """What a scope is called. src/agent/python/scope.rs reads the fields by position."""

    name: bytes
    backend: bytes
    calls: Iterator[int]  # gives each call's number
    # A call inside one with the same nonzero key, from the same line, is one call of the user's
    # seen twice, and opens no second scope.
    key: int = 0
    flags: int = 0
    layer: bytes = b""


# Gives the label of a call with these arguments, or None for no scope.
Labeller = Callable[..., Label | None]
HANDS_OFF = 1  # the framework's worker threads inherit this scope
ANY_LINE = 2  # the key alone decides whether a call is a repeat
AUTOTUNING = 4  # all that runs in this scope is a trial
ANNOTATION = 8  # it stands for a range of NVTX or ROCTX that the program opens itself

python_tier: Sink | None = None
# The C++ tiers by backend. Only they can pass a scope on to the framework's worker threads.
native_tiers: dict[str, Sink] = {}


class _Thread(threading.local):
    def __init__(self) -> None:
        self.open: list[Sink | None] = []


_thread = _Thread()


def encode(text: str) -> bytes:
    return text.replace("\0", "\ufffd").encode(errors="replace")


def ensure_python_tier() -> bool:
    global python_tier
    if python_tier is None:
        from _optrace import agent

        python_tier = agent.start()
    return True


def sink_for(backend: str) -> Sink:
    sink = native_tiers.get(backend) or python_tier
    if sink is None:
        raise RuntimeError("ensure_python_tier() has not been called")
    return sink


def push(name: str, call: int, file: str, line: int, backend: str = "") -> None:
    """Opens `name:#call@file:line|backend`."""
    sink = sink_for(backend)
    _thread.open.append(sink if sink.push(name, call, file, line, backend) else None)


def pop() -> None:
    """Closes the innermost pushed scope, on the tier that opened it."""
    if _thread.open and (sink := _thread.open.pop()):
        sink.pop()
