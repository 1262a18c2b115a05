"""Marks the time that torch.compile spends compiling, and says why it does so again."""

from __future__ import annotations

import functools
import os
from types import ModuleType
from typing import Any

from _optrace import agent, faults, hooks, imports, scopes
from _optrace.backends.torch.labels import mark, named
from _optrace.dynamo import hidden

_FIRST = named("torch.compile.compiling", counted=False)
_AGAIN = named("torch.compile.recompiling", counted=False)
_LONGEST_REASON = 300


def _announce(code: Any, compile_id: Any) -> scopes.Label:
    function = f"{code.co_name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"
    label = _AGAIN if getattr(compile_id, "frame_compile_id", 0) else _FIRST
    agent.library.optrace_compiling(scopes.encode(function))
    return label


@hidden
def _label(*args: Any, **kwargs: Any) -> scopes.Label:
    code = args[0] if args else kwargs.get("code")
    return faults.attempt(functools.partial(_announce, code, kwargs.get("compile_id")), _FIRST)


def _tell(reasons: list[str]) -> None:
    """A reason is `0/1: GUARD  # the code that made the guard`, and may have more lines."""
    if reasons and agent.recording[0]:
        guard = reasons[0].split("\n")[0].split("  # ")[0].split(": ", 1)[-1]
        agent.library.optrace_recompiling(scopes.encode(guard.strip()[:_LONGEST_REASON]))


@hidden
def _explained(reasons: list[str], /, *_args: Any, **_kwargs: Any) -> None:
    faults.attempt(functools.partial(_tell, reasons), None)


def _mark_frames(convert_frame: ModuleType) -> None:
    mark(convert_frame, "_compile", _label, role=hooks.COMPILER)
    hooks.hook(convert_frame, "get_and_maybe_log_recompilation_reasons", after=_explained)


def _mark_backward(compile_fx: ModuleType) -> None:
    """Inductor compiles a backward graph when that first runs."""
    mark(compile_fx, "compile_fx_backward", _FIRST)


def compiling() -> None:
    imports.after_import("torch._dynamo.convert_frame", _mark_frames)
    imports.after_import("torch._inductor.compile_fx", _mark_backward)
