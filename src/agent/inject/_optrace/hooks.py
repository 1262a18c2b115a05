"""Has the agent act around the calls of a function, which stays the object that it was.

A hook can name two helpers. `label(*args, **kwargs)` gives a call's label, or None for no scope,
and `after(result, *args, **kwargs)` follows a call that succeeded, and gives None or another
result. Those of a built-in function may get none of its arguments. No tracer sees a helper run. It
must be safe to repeat, and be marked with `dynamo.hidden`. See src/agent/python/hook.rs.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False  # importing `typing` would slow every Python's start
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeVar

    Function = TypeVar("Function", bound=Callable[..., Any])

AGENT = os.path.join(os.path.dirname(os.path.dirname(__file__)), "liboptrace_agent.so")
MAY_PATCH = os.environ.get("OPTRACE_NO_PATCHES", "") in ("", "0")
# See src/agent/cpython/inlining.rs.
INLINES_CALLS = MAY_PATCH and sys.version_info[:2] == (3, 11)
# `Role` in src/agent/python/hook.rs.
ORDINARY, STEP, UNOBSERVED, COMPILER, EVALUATOR_SWITCH = range(5)

_FUNCTION: Any = type(lambda: None)
_OLDEST_PYTHON = (3, 10)

_hook: Any = None
_run_hook: Any = None
_Object: Any = None


def start() -> None:
    """Loads the agent. `ctypes` itself would slow every Python's start, so this uses its C part."""
    global _hook, _run_hook, _Object
    if sys.implementation.name != "cpython" or sys.version_info < _OLDEST_PYTHON:
        raise OSError("optrace needs CPython 3.10 or later")
    c: Any = __import__("_ctypes")
    library = c.dlopen(AGENT, c.RTLD_LOCAL)
    flags = c.FUNCFLAG_CDECL | c.FUNCFLAG_PYTHONAPI
    function = type("_Function", (c.CFuncPtr,), {"_flags_": flags})
    _Object = type("_Object", (c._SimpleCData,), {"_type_": "O"})
    _hook = function(c.dlsym(library, "optrace_hook"))
    if not MAY_PATCH:
        make = function(c.dlsym(library, "optrace_new_run_hook"))
        make.restype = _Object
        _run_hook = make(_Object(None))
    if INLINES_CALLS:
        prevent = function(c.dlsym(library, "optrace_prevent_inlining"))
        if not prevent(*map(_Object, _subtype_of_function())):
            raise OSError("this Python lacks functions that CPython 3.11 exports")


def _subtype_of_function() -> tuple[type, dict[str, object]]:
    """Its metaclass and its dict, with which it passes for `function` in all but an `is`.

    They hold only built-in callables, so that a tracer finds no frame in them.
    """
    from _operator import attrgetter

    equal = {"__eq__": (_FUNCTION,).__contains__, "__hash__": hash(_FUNCTION).__int__}
    return type("type", (type,), equal), {
        "__class__": _FUNCTION,
        "__doc__": vars(_FUNCTION)["__doc__"],
        "__reduce__": property(attrgetter("__qualname__.__str__")),  # pickled by name
    }


def hook(owner: object, name: str, **how: Any) -> None:
    """Hooks a function of a module or a class; see `_attach`.

    A function keeps its first hook. What is absent, or no function, is passed over.
    """
    function = getattr(owner, name, None)
    function = getattr(function, "__func__", function)
    if not issubclass(type(function), (_FUNCTION, type(len))):
        return
    if MAY_PATCH:
        _attach(function, **how)
    else:
        from _optrace import wrappers

        wrappers.replace(owner, name, lambda inner: _attach(inner, **how), _run_hook)


def _attach(
    function: object,
    *,
    label: object = None,
    after: Callable[..., object] | None = None,
    sink: tuple[object, object] = (None, None),
    role: int = ORDINARY,
) -> None:
    """`label` is a label or a helper, and `sink` the C functions that open and close its scope."""
    method_offset = 0 if isinstance(function, _FUNCTION) else object.__basicsize__
    parts = (None, label, after) if callable(label) else (label, None, after)
    pointers = [part and _Object(part) for part in parts]
    if not _hook(_Object(function), method_offset, MAY_PATCH, role, *pointers, *sink):
        raise RuntimeError(f"{function!r} cannot be hooked")


def unobserved(function: Function) -> Function:
    """Marks a function of ours that the program calls: no debugger or profiler sees it run."""
    if MAY_PATCH:
        _attach(function, role=UNOBSERVED)
    return function
