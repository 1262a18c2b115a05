"""The workload's own ranges. They say where a marker belongs, what it holds, and when it was."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch.profiler import record_function

from optrace_coverage import log, make

MARKED_RANGE = "optrace.marked"
MODULE_PREFIX = "optrace.module "
CALL_PREFIX = "optrace.call "

Context = contextlib.AbstractContextManager[object]


@dataclasses.dataclass
class _Layer:
    model: str
    path: str
    calls: int = 0


new_range: Callable[[str], Context] = record_function
# Those that opened a range. They may have ended before anyone looks.
threads: set[int] = set()
_open_modules: list[Context] = []
_layers: weakref.WeakKeyDictionary[torch.nn.Module, _Layer] = weakref.WeakKeyDictionary()


def follow_modules() -> None:
    torch.nn.modules.module.register_module_forward_pre_hook(_enter_module)
    torch.nn.modules.module.register_module_forward_hook(_leave_module, always_call=True)


def _enter_module(module: torch.nn.Module, _inputs: object) -> None:
    """Opens a range that says which marker must lie directly around it: at which line, with which
    call count, and as which layer of which model."""
    if module not in _layers:
        model = type(module).__name__
        _layers.update((inner, _Layer(model, path)) for path, inner in module.named_modules())
    layer = _layers[module]
    layer.calls += 1
    caller = sys._getframe(1)
    while caller.f_back and not _is_a_caller(caller):
        caller = caller.f_back
    location = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
    marker = f"nn.Module.{type(module).__name__}.forward {location}"
    opened = _range(f"{MODULE_PREFIX}{marker} {layer.calls} {layer.model}:{layer.path}")
    _open_modules.append(opened)
    opened.__enter__()


def _is_a_caller(frame: FrameType) -> bool:
    """The workload calls modules, and so may an operator of an imported library."""
    if "imported" in log.report:
        return frame.f_globals.get("__name__", "").partition(".")[0] not in ("torch", "contextlib")
    return frame.f_globals.get("__package__") == __package__


def _leave_module(_module: object, _inputs: object, _output: object) -> None:
    _open_modules.pop().__exit__(None, None, None)


def _range(name: str) -> Context:
    threads.add(threading.get_native_id())
    return new_range(name)


def _callers_next_line() -> str:
    caller = sys._getframe(2)
    return f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno + 1}"


def marked(marker: str) -> Context:
    """Says that the next line must get this marker, which is the one that the case is about."""
    log.report["marker"] = {"name": marker, "location": _callers_next_line()}
    return _range(MARKED_RANGE)


def calling(marker: str) -> Context:
    """Says the same of any other call, any number of times and on any thread."""
    return _range(f"{CALL_PREFIX}{marker} {_callers_next_line()}")


def compiled(function: Any, **options: Any) -> Any:
    """Says which function the compiler's ranges must name."""
    code = function.__code__
    place = f"{os.path.basename(code.co_filename)}:{code.co_firstlineno}"
    log.report["compiled"] = f"{code.co_name} ({place})"
    if make.device.type == "cpu":
        # torch 2.11 ignores the variable for this, and would precompile in each run's TMPDIR.
        config: Any = importlib.import_module("torch._inductor.config")
        if hasattr(config, "cpp_cache_precompile_headers"):
            config.cpp_cache_precompile_headers = False
    return torch.compile(function, fullgraph=True, **options)


def instant(name: str) -> None:
    with _range(name):
        pass


def say_when(name: str, outer: tuple[int, int], inner: tuple[int, int] | None) -> None:
    """The next range of this name lies within `outer` and holds `inner`, on this thread."""
    thread = threading.get_native_id()
    log.add("timed", {"name": name, "thread": thread, "outer": outer, "inner": inner})


@contextlib.contextmanager
def timed(name: str) -> Iterator[None]:
    """A range with a reading of the clock on both sides of each of its ends."""
    opened, before = _range(name), log.clock()
    with opened:
        began = log.clock()
        yield
        ended = log.clock()
    say_when(name, (before, log.clock()), (began, ended))
