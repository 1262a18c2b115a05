"""The markers of Triton's launches, and of its autotuner's trials."""

from __future__ import annotations

import functools
import itertools
import sys
import threading
from collections.abc import Callable
from typing import Any

from _optrace import faults, scopes
from _optrace.dynamo import hidden, transparent
from _optrace.messages import warn

BACKEND = "triton"
UNNAMED = "<triton_kernel>"
# A JIT function's launch has its marker already, and Inductor's belong to their compiled region.
_OWN_CALLERS = ("triton.runtime.jit", "torch._inductor.")

_thread = threading.local()


@hidden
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
def _label(kind: str, kernel: Any) -> scopes.Label:
    """Calls are counted per thread and name. All launches share a key: only the outermost shows."""
    name = f"triton.{kind}.{faults.attempt(lambda: kernel_name(kernel), UNNAMED)}"
    labels: dict[str, scopes.Label] = vars(_thread)
    if name not in labels:
        key, flags = (0, scopes.AUTOTUNING) if kind == "Autotuner" else (1, scopes.ANY_LINE)
        labels[name] = (scopes.encode(name), BACKEND.encode(), itertools.count(1), key, flags, b"")
    return labels[name]


class _Launcher:
    """Stands for the launcher that a compiled kernel's `run` property gives."""

    def __init__(self, launcher: Any, kernel: Any) -> None:
        self.__wrapped__, self._kernel = launcher, kernel

    @transparent
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        label = _label("CompiledKernel", self._kernel)
        return scopes.sink_for(BACKEND).call(self.__wrapped__, args, kwargs, label)

    @transparent
    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


hidden(_Launcher.__init__)


def _wrap_method(kind: str, method: Callable[..., Any]) -> Any:
    @functools.wraps(method)
    @transparent
    def marked(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return scopes.sink_for(BACKEND).call(method, (self, *args), kwargs, _label(kind, self))

    return marked


def _wrap_getter(getter: Callable[[Any], Any]) -> Any:
    @functools.wraps(getter)
    @transparent
    def marked(self: Any) -> Any:
        launcher, caller = getter(self), sys._getframe(1).f_globals.get("__name__")
        if launcher is None or str(caller).startswith(_OWN_CALLERS):
            return launcher
        return _Launcher(launcher, self)

    return marked


def _patch(module: str, kind: str, *attributes: str) -> bool:
    """Wraps the first of the attributes that the class has. Returns whether there was one."""
    owner = getattr(sys.modules.get(module), kind, None)
    attribute = next((name for name in attributes if name in getattr(owner, "__dict__", ())), None)
    if attribute is None:
        return False
    original = vars(owner)[attribute]
    is_property = isinstance(original, property)
    function = original.fget if is_property else original
    if not getattr(function, "_roctx_wrapped", False):
        marked = _wrap_getter(function) if is_property else _wrap_method(kind, function)
        marked._roctx_wrapped = True
        setattr(owner, attribute, original.getter(marked) if is_property else marked)
    return True


def install() -> None:
    found = [
        _patch("triton.runtime.jit", "JITFunction", "run"),
        _patch("triton.compiler", "CompiledKernel", "run", "__call__"),
    ]
    _patch("triton.runtime.autotuner", "Autotuner", "_bench")
    if not any(found):
        warn("Triton's launches get no marker: this version has no entry point that optrace knows")
