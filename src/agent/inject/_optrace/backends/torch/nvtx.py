"""Records the ranges that a program opens through NVTX, which is ROCTX in a torch for ROCm."""

from __future__ import annotations

import functools
import os
import threading
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch

from _optrace import agent, faults, hooks, imports, location, scopes
from _optrace.backends.torch.labels import mark, named
from _optrace.dynamo import hidden


class _Thread(threading.local):
    def __init__(self) -> None:
        self.recorded: list[bool] = []  # for each open range


_thread = _Thread()


@hidden
def _push(name: object) -> None:
    _thread.recorded.append(bool(agent.recording[0]))
    if _thread.recorded[-1]:
        text = name.decode(errors="replace") if isinstance(name, bytes) else name
        agent.library.optrace_push_annotation(scopes.encode(text if isinstance(text, str) else ""))


@hidden
def _pushed(_result: object, /, *args: Any, **kwargs: Any) -> None:
    _push(args[0] if args else kwargs.get("msg", kwargs.get("message")))


@hidden
def _popped(*_args: object, **_kwargs: object) -> None:
    if _thread.recorded and _thread.recorded.pop():
        agent.library.optrace_pop_annotation()


@hidden
def _message(annotation: object) -> object:
    return getattr(annotation, "init_args", [None])[0]


@hidden
def _entered(_result: object, self: object) -> None:
    _push(_message(self))


def _mark_decorated(decorated: FunctionType, annotation: object) -> object:
    name = str(_message(annotation) or decorated.__name__)
    holder = SimpleNamespace(call=decorated)
    mark(holder, "call", named(name, counted=False, flags=scopes.ANNOTATION))
    return holder.call


@hidden
def _decorated(result: object, self: object, *_args: object, **_kwargs: object) -> object:
    if not isinstance(result, FunctionType):
        return None
    return faults.attempt(functools.partial(_mark_decorated, result, self), None)


def _follow_package(nvtx: ModuleType) -> None:
    """NVIDIA's package. Another module may have its name, and the user may have turned it off."""
    if not hasattr(nvtx, "annotate") or os.environ.get("NVTX_DISABLE"):
        return
    if hasattr(nvtx, "__path__"):
        location.add_root(nvtx.__path__[0])
    hooks.hook(nvtx, "push_range", after=_pushed)
    hooks.hook(nvtx, "pop_range", after=_popped)
    hooks.hook(nvtx.annotate, "__enter__", after=_entered)
    hooks.hook(nvtx.annotate, "__exit__", after=_popped)
    hooks.hook(nvtx.annotate, "__call__", after=_decorated)


def ranges() -> None:
    hooks.hook(torch.cuda.nvtx, "range_push", after=_pushed)
    hooks.hook(torch.cuda.nvtx, "range_pop", after=_popped)
    imports.after_import("nvtx", _follow_package)
