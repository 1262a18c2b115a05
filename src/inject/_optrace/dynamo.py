"""Keeps torch.compile from treating our code as the user's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

_frames: Any = None
# What was marked before torch was imported.
_waiting: list[tuple[Callable[..., Any], bool]] = []


def start(eval_frame: Any) -> None:
    """Takes dynamo's C module, which is loaded with torch. `torch._dynamo` takes over a second."""
    global _frames
    _frames = eval_frame
    while _waiting:
        _skip(*_waiting.pop())


def _skip(function: Callable[..., Any], callees: bool) -> None:
    if _frames is None:
        _waiting.append((function, callees))
    elif hasattr(_frames, "set_code_exec_strategy"):
        action = _frames._FrameAction
        strategy = _frames._FrameExecStrategy(
            action.SKIP, action.SKIP if callees else action.DEFAULT
        )
        _frames.set_code_exec_strategy(function.__code__, strategy)
    else:  # torch 2.6
        _frames.skip_code(function.__code__)


def transparent(function: Function) -> Function:
    """Marks a wrapper: its frame is never compiled, and what it calls is treated as before."""
    _skip(function, callees=False)
    return function


def hidden(function: Function) -> Function:
    """Marks a helper: it is never compiled, nor, after torch 2.6, anything that it calls."""
    _skip(function, callees=True)
    return function


@hidden
def unseen(action: Callable[[], Result]) -> Result:
    """Runs `action` so that nothing in it is compiled, whatever the version."""
    if _frames is None or hasattr(_frames, "set_code_exec_strategy"):
        return action()
    compiler = _frames.set_eval_frame(None)
    try:
        return action()
    finally:
        _frames.set_eval_frame(compiler)
