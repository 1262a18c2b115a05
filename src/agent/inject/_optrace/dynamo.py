"""Keeps torch.compile from treating our code as the user's."""

from __future__ import annotations

TYPE_CHECKING = False  # importing `typing` would slow every Python's start
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])
    Result = TypeVar("Result")

_frames: Any = None
# What was marked before torch was imported.
_waiting: list[tuple[Callable[..., Any], bool]] = []
# True only in code that dynamo traces.
is_tracing: Callable[[], bool] = bool


def start(eval_frame: Any, is_compiling: Callable[[], bool]) -> None:
    """Takes dynamo's C module, which is loaded with torch. `torch._dynamo` takes over a second."""
    global _frames, is_tracing
    _frames, is_tracing = eval_frame, is_compiling
    while _waiting:
        hidden(*_waiting.pop())


def hidden(function: Function, callees: bool = True) -> Function:
    """The function is never compiled, nor, with `callees` and after torch 2.6, what it calls."""
    if _frames is None:
        _waiting.append((function, callees))
    elif hasattr(_frames, "set_code_exec_strategy"):
        skip, default = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
        strategy = _frames._FrameExecStrategy(skip, skip if callees else default)
        _frames.set_code_exec_strategy(function.__code__, strategy)
    else:  # torch 2.6
        _frames.skip_code(function.__code__)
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
