"""What torch needs in order to work with wrappers in place of its functions; see `wrappers`."""

from __future__ import annotations

import functools
from typing import Any

import torch

from _optrace.dynamo import hidden


def script_past_wrappers() -> None:
    """The names in a scripted class are looked up in the caller's frame, two further up."""
    if script := getattr(torch.jit, "script", None):

        def forward(
            obj: Any, optimize: Any = None, _frames_up: int = 0, *args: Any, **kwargs: Any
        ) -> Any:
            return script(obj, optimize, _frames_up + 2, *args, **kwargs)

        torch.jit.script = functools.wraps(script)(hidden(forward, callees=False))


def autograd_in_scripts() -> None:
    """TorchScript knows these two functions by identity."""
    for name in ("backward", "grad"):
        torch.jit._builtins._register_builtin(getattr(torch.autograd, name), f"aten::{name}")
