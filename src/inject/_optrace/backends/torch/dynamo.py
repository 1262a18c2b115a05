"""Keeps torch.compile from treating our code as the user's."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch

from _optrace import location, scopes

Function = TypeVar("Function", bound=Callable[..., Any])


def _skip(function: Callable[..., Any], *, callees: bool) -> None:
    # This C module is loaded with torch; importing `torch._dynamo` takes over a second.
    frames = torch._C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        action = frames._FrameAction
        strategy = frames._FrameExecStrategy(
            action.SKIP, action.SKIP if callees else action.DEFAULT
        )
        frames.set_code_exec_strategy(function.__code__, strategy)
    else:  # torch 2.6
        frames.skip_code(function.__code__)


def transparent(function: Function) -> Function:
    """Marks a wrapper: its frame is never compiled, and what it calls is treated as before."""
    _skip(function, callees=False)
    return function


def hidden(function: Function) -> Function:
    """Marks a helper: neither it nor anything that it calls is compiled."""
    _skip(function, callees=True)
    return function


def hide_helpers() -> None:
    hidden(scopes.pop)
    hidden(type(location.base_names).__missing__)
