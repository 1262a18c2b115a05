"""Runs an action right after the program imports a module."""

from __future__ import annotations

import sys

from _optrace import hooks
from _optrace.dynamo import hidden, unseen
from _optrace.messages import warn

TYPE_CHECKING = False  # importing `typing` would slow every Python's start
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_waiting: dict[str, list[Callable[[ModuleType], None]]] = {}


def start() -> None:
    """Hooks the import system, and the usual loader too, which a lazy import calls by itself."""
    hooks.hook(sys.modules["_frozen_importlib"], "_load_unlocked", after=_loaded)
    loader = sys.modules["_frozen_importlib_external"].SourceFileLoader
    hooks.hook(loader, "exec_module", after=_executed)


def after_import(name: str, action: Callable[[ModuleType], None]) -> None:
    _waiting.setdefault(name, []).append(action)
    if name in sys.modules:
        _fire(name, sys.modules[name])


@hidden
def _loaded(module: ModuleType, spec: ModuleSpec) -> None:
    _fire(spec.name, module)


@hidden
def _executed(_result: None, self: object, *_args: object, **_kwargs: object) -> None:
    name = getattr(self, "name", None)
    if isinstance(name, str) and sys.modules.get(name) is not None:
        _fire(name, sys.modules[name])


@hidden
def _fire(name: str, module: ModuleType) -> None:
    if name in _waiting and not _is_lazy(module):
        unseen(lambda: _run(name, module))


@hidden
def _is_lazy(module: ModuleType) -> bool:
    """Whether the module's code has yet to run. Reading any attribute would start it."""
    if type(module).__name__ != "_LazyModule":
        return False
    state = object.__getattribute__(module, "__spec__").loader_state
    return not state.get("is_loading")


def _run(name: str, module: ModuleType) -> None:
    for action in _waiting.pop(name, ()):
        try:
            action(module)
        except Exception as error:
            warn(f"{name} is not fully instrumented: {error!r}")
