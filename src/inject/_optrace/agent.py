"""The Rust agent's C interface; see src/agent/lib.rs."""

from __future__ import annotations

import ctypes
import os
import sys
from typing import Any

from _optrace import location
from _optrace.messages import warn
from _optrace.scopes import encode

PATH = os.path.join(os.path.dirname(os.path.dirname(__file__)), "liboptrace_agent.so")

# Calls through PyDLL keep the GIL: they are far shorter than handing it over would be.
library = ctypes.PyDLL(PATH)
_waiting_library = ctypes.CDLL(PATH)
_notes: list[bytes] = []


class Sink:
    """Opens and closes scopes through a pair of C functions, the agent's or the shim's."""

    def __init__(self, push: Any, pop: Any) -> None:
        push.restype = pop.restype = None
        library.optrace_new_call.restype = ctypes.py_object
        self.call = library.optrace_new_call(push, pop, ctypes.py_object(location.base_names))
        self.pop = pop
        self._push = push

    def push(self, name: str, call: int, file: str, line: int, backend: str) -> None:
        self._push(encode(name), call, encode(file), line, encode(backend), 0)


def sink() -> Sink:
    return Sink(library.optrace_push, library.optrace_pop)


def note(key: str, value: str) -> None:
    """Stores a fact in this process's database, and in those of the children that it forks."""
    _notes.append(encode(f"{key}={value}"))
    library.optrace_note(_notes[-1])


def problem(text: str) -> None:
    """Tells the user that data is being lost, and marks the trace as partial."""
    warn(text)
    note("problem", text)


def driver_called() -> bool:
    library.optrace_driver_called.restype = ctypes.c_bool
    return bool(library.optrace_driver_called())


def finish() -> None:
    _waiting_library.optrace_finish()


def _repeat_notes() -> None:
    for text in _notes:
        library.optrace_note(text)


def _finish_with_worker(_: object = None) -> None:
    """A forked multiprocessing worker leaves through `os._exit`, and never reaches `atexit`."""
    sys.modules["multiprocessing.util"].Finalize(None, finish, exitpriority=-sys.maxsize)


def follow_children() -> None:
    from multiprocessing import parent_process, util

    os.register_at_fork(after_in_child=_repeat_notes)
    util.register_after_fork(library, _finish_with_worker)
    if parent_process() is not None:
        _finish_with_worker()
