"""The Rust agent's C interface; see src/agent/ffi."""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from typing import Any, Literal

from _optrace import hooks, location
from _optrace.messages import warn
from _optrace.scopes import Label, Labeller, encode

PATH = hooks.AGENT
# Calls through PyDLL keep the GIL: they are far shorter than handing it over would be.
library = ctypes.PyDLL(PATH)
_waiting_library = ctypes.CDLL(PATH)
# Those of `Topic` in src/protocol/note.rs that Python has something to say on.
Topic = Literal["overhead", "problem", "rank", "tier", "torch", "warning", "worker"]
_notes: list[tuple[bytes, bytes]] = []
# What the backends do once a late run has begun, and as the process ends.
at_late_start: list[Callable[[], None]] = []
at_finish: list[Callable[[], None]] = []
_HAS_GIL = "t" not in sys.abiflags

# forget(id) must follow each change of an entry that a shortcut reads. It runs no Python
# frame, so it can be a weak reference's callback.
library.optrace_new_forget.restype = ctypes.py_object
forget = library.optrace_new_forget(ctypes.py_object(None))

library.optrace_recording_flag.restype = ctypes.POINTER(ctypes.c_ubyte * 1)
# `recording[0]` is 0 while no ranges are recorded.
recording = memoryview(library.optrace_recording_flag().contents).cast("B").toreadonly()


class _Scope(ctypes.Structure):
    """See src/agent/python/scope.rs."""

    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("name", "file", "backend", "layer")),
        ("call", ctypes.c_uint32),
        ("line", ctypes.c_uint32),
        ("flags", ctypes.c_uint64),
        ("unused", ctypes.c_void_p * 3),
    )


class Sink:
    """Opens and closes scopes through a pair of the agent's C functions."""

    def __init__(self, push: Any, pop: Any) -> None:
        push.restype = pop.restype = None
        self.pop = pop
        self._push = push

    def mark(self, owner: object, name: str, label: Label | Labeller, **more: Any) -> None:
        """Puts the function's calls in scopes at the user's line; see `hooks.hook`."""
        hooks.hook(owner, name, label=label, sink=(self._push, self.pop), **more)

    def push(self, name: str, call: int, file: str, line: int, backend: str) -> bool:
        """Returns false, and opens nothing, outside the run's window."""
        if not recording[0]:
            return False
        scope = _Scope(encode(name), encode(file), encode(backend), None, call, line, 0)
        self._push(ctypes.byref(scope), 0)
        return True

    def add_shortcut(self, function: object, known: object) -> None:
        """See src/agent/python/shortcut.rs, which needs the GIL."""
        if _HAS_GIL and hooks.MAY_PATCH:
            objects = map(ctypes.py_object, (function, known))
            library.optrace_add_shortcut(*objects, self._push, self.pop)


def _ask(function: Any) -> bool:
    function.restype = ctypes.c_bool
    return bool(function())


def start() -> Sink:
    """Starts recording here and in forked children, and gives the Python tier's sink."""
    location.start()
    library.optrace_find_lines(_HAS_GIL)
    library.optrace_start()
    _follow_children()
    return Sink(library.optrace_push, library.optrace_pop)


def note(topic: Topic, value: str) -> None:
    """Stores a fact in this process's database, and in those of the children that it forks."""
    _notes.append((encode(topic), encode(value)))
    library.optrace_note(*_notes[-1])


def repeat_notes() -> None:
    """For a new database: a forked child's, or a later run's."""
    for topic, value in _notes:
        library.optrace_note(topic, value)


def problem(text: str, *, lasts: bool = True) -> None:
    """Tells the user that data is being lost, and marks the trace as partial. One that `lasts` also
    marks those of forked children, and of later runs."""
    warn(text)
    if lasts:
        note("problem", text)
    else:
        library.optrace_note(b"problem", encode(text))


def has_tracer() -> bool:
    return _ask(library.optrace_has_tracer)


def wants_steps() -> bool:
    return _ask(library.optrace_wants_steps)


def begin_rehearsal() -> bool:
    """Has this thread's records thrown away until `optrace_end_rehearsal`, if it can."""
    return _ask(library.optrace_begin_rehearsal)


def steps_finished(steps: int) -> None:
    _waiting_library.optrace_steps_finished(ctypes.c_uint64(steps))


@hooks.unobserved
def finish() -> None:
    # Python turns SIGINT into an exception, and then exits in good order.
    if isinstance(getattr(sys, "last_value", None), KeyboardInterrupt) and not hasattr(sys, "ps1"):
        note("problem", "the process was interrupted (SIGINT)")
    for action in at_finish:
        action()
    _waiting_library.optrace_finish_python()


@hooks.unobserved
def _start_in_child() -> None:
    library.optrace_start()
    repeat_notes()


@hooks.unobserved
def _finish_with_worker(_: object = None) -> None:
    """A forked multiprocessing worker leaves through `os._exit`, and never reaches `atexit`."""
    library.optrace_become_worker()
    sys.modules["multiprocessing.util"].Finalize(None, finish, exitpriority=-sys.maxsize)


def _follow_children() -> None:
    from multiprocessing import parent_process, util

    os.register_at_fork(after_in_child=_start_in_child)
    util.register_after_fork(library, _finish_with_worker)
    # A spawned worker may import torch before it knows its parent.
    if parent_process() is not None or "--multiprocessing-fork" in sys.orig_argv:
        _finish_with_worker()
