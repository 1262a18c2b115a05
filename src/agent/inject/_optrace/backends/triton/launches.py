"""The markers of Triton's launches, and of its autotuner's trials."""

from __future__ import annotations

import functools
import itertools
import sys
import threading
import weakref
from types import FunctionType
from typing import Any

from _optrace import faults, hooks, scopes
from _optrace.dynamo import hidden
from _optrace.messages import warn

BACKEND = "triton"
UNNAMED = "<triton_kernel>"

_thread = threading.local()
# By id: the name of a launcher's kernel, or None if its launches get no marker; and a reference
# that removes the entry when the launcher dies.
_launchers: dict[int, tuple[str | None, weakref.ref[Any]]] = {}


def kernel_name(kernel: Any) -> str:
    metadata, function = getattr(kernel, "metadata", None), getattr(kernel, "fn", None)
    names = (
        getattr(kernel, "name", None),
        metadata.get("name") if isinstance(metadata, dict) else getattr(metadata, "name", None),
        getattr(function, "__name__", None),
        getattr(getattr(kernel, "base_fn", None), "__name__", None),
    )
    return next((name for name in names if isinstance(name, str) and name), UNNAMED)


@hidden
def _label(kind: str, kernel: str) -> scopes.Label:
    """Calls are counted per thread and name. All launches share a key: only the outermost shows."""
    name = f"triton.{kind}.{kernel}"
    labels: dict[str, scopes.Label] = vars(_thread)
    if name not in labels:
        key, flags = (0, scopes.AUTOTUNING) if kind == "Autotuner" else (1, scopes.ANY_LINE)
        calls = itertools.count(1)
        labels[name] = scopes.Label(scopes.encode(name), BACKEND.encode(), calls, key, flags)
    return labels[name]


@hidden
def _launcher_label(launcher: object = None, /, *_args: Any, **_kwargs: Any) -> scopes.Label | None:
    entry = _launchers.get(id(launcher))
    if entry is None or entry[0] is None or entry[1]() is not launcher:
        return None
    return _label("CompiledKernel", entry[0])


def _mark_launcher(launcher: Any, kernel: Any, loader: str) -> None:
    """Inductor's launches belong to their compiled region."""
    name = None if loader.startswith("torch._inductor.") else kernel_name(kernel)
    # `pop` gets the dead reference as its default, and runs no Python frame.
    forget = functools.partial(_launchers.pop, id(launcher))
    _launchers[id(launcher)] = name, weakref.ref(launcher, forget)
    if name is not None:
        scopes.sink_for(BACKEND).mark(type(launcher), "__call__", _launcher_label)


@hidden
def _loaded(_result: object, self: Any, *_args: Any, **_kwargs: Any) -> None:
    """A compiled kernel that has been loaded has a launcher, which its `run` gives."""
    launcher = vars(self).get("_run", vars(self).get("run"))
    entry = _launchers.get(id(launcher))
    is_known = entry is not None and entry[1]() is launcher
    if not is_known and isinstance(type(launcher).__call__, FunctionType):
        caller = sys._getframe(0 if hooks.MAY_PATCH else 1).f_back  # past any wrapper
        loader = str(caller and caller.f_globals.get("__name__"))
        faults.attempt(functools.partial(_mark_launcher, launcher, self, loader), None)


def _method(module: str, kind: str, *names: str) -> tuple[object, str] | None:
    """The class, and the first of these methods that it has."""
    owner = getattr(sys.modules.get(module), kind, None)
    attributes = getattr(owner, "__dict__", {})
    found = (name for name in names if isinstance(attributes.get(name), FunctionType))
    return next(((owner, name) for name in found), None)


def _mark(module: str, kind: str, *names: str) -> bool:
    """Marks the first of these methods that the class has. Returns whether there was one."""

    @hidden
    def label(kernel: object = None, /, *_args: Any, **_kwargs: Any) -> scopes.Label:
        return _label(kind, faults.attempt(functools.partial(kernel_name, kernel), UNNAMED))

    method = _method(module, kind, *names)
    if method is not None:
        scopes.sink_for(BACKEND).mark(*method, label)
    return method is not None


def install() -> None:
    found = [
        _mark("triton.runtime.jit", "JITFunction", "run"),
        _mark("triton.compiler", "CompiledKernel", "run", "__call__"),
    ]
    if load := _method("triton.compiler", "CompiledKernel", "_init_handles"):
        hooks.hook(*load, after=_loaded)
    _mark("triton.runtime.autotuner", "Autotuner", "_bench")
    if not any(found) and not load:
        warn("Triton's launches get no marker: this version has no entry point that optrace knows")
