"""Finds the workload's line for each of torch.profiler's events, with Python's own tracing.

At each new line of a thread, the tracer puts an empty range into torch.profiler's record.
So the order of that record tells each operator's line, and no two clocks need to agree.
"""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

import torch

PREFIX = "optrace.line "
_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_TORCH = os.path.dirname(torch.__file__) + os.sep

_is_on = False
_last = threading.local()
# Each file whose code was called, with its name if it is the workload's.
_files: dict[str, str | None] = {}


def _workloads_name(path: str) -> str | None:
    return path.removeprefix(_FOLDER) if path.startswith(_FOLDER) and path != __file__ else None


# Says which files are traced, and under which names.
name_of: Callable[[str], str | None] = _workloads_name
# A function whose calls are traced too, and what a frame adds to its line.
also_traced: CodeType | None = None
remark: Callable[[FrameType | None], str] | None = None


def _name(path: str) -> str | None:
    if path not in _files:
        _files[path] = name_of(path)
    return _files[path]


def _say(frame: FrameType | None) -> None:
    more = remark(frame) if remark else ""
    while frame and not _name(frame.f_code.co_filename):
        frame = frame.f_back
    line = f"{_name(frame.f_code.co_filename)}:{frame.f_lineno}{more}" if frame else ""
    if line != getattr(_last, "line", None):
        _last.line = line
        with torch._C._profiler._RecordFunctionFast(PREFIX + line):
            pass


def _on_line(frame: FrameType, event: str, _argument: object) -> Any:
    _say(frame.f_back if event == "return" else frame)
    return _on_line


def _on_call(frame: FrameType, event: str, argument: object) -> Any:
    is_traced = _is_on and (_name(frame.f_code.co_filename) or frame.f_code is also_traced)
    return _on_line(frame, event, argument) if is_traced else None


def follow_this_thread(*_arguments: object) -> None:
    """Autograd's thread is not Python's, so a hook has to call this there."""
    if _is_on:
        sys.settrace(_on_call)


@contextlib.contextmanager
def tracing(report: dict[str, Any]) -> Iterator[None]:
    """Also reports the other files that were called, any of which can stand between the workload
    and torch."""
    global _is_on
    _is_on, _last.line = True, None
    _files.clear()
    threading.settrace(_on_call)
    follow_this_thread()
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        frame.f_trace = _on_line if _name(frame.f_code.co_filename) else None
    try:
        yield
    finally:
        _is_on = False
        sys.settrace(None)
        threading.settrace(None)
    others = [path for path, name in _files.items() if not name and not path.startswith(_TORCH)]
    report["libraries"] = sorted(set(map(os.path.basename, others)))
