"""Runs a hook right after the program imports a module."""

from __future__ import annotations

import sys

from _optrace.messages import warn

TYPE_CHECKING = False  # importing `typing` would slow every Python's start
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any


def after_import(
    name: str, hook: Callable[[ModuleType], None], *, first: str | None = None
) -> None:
    """`first` names a module of ours to load just before that one."""
    watcher = _Watcher(name, hook, first)
    if name in sys.modules:
        watcher.fire(sys.modules[name])
    else:
        sys.meta_path.insert(0, watcher)


class _Watcher:
    """A finder that lets the others do the finding, and then watches their loader."""

    def __init__(self, name: str, hook: Callable[[ModuleType], None], first: str | None) -> None:
        self._first = first
        self._name = name
        self._hook = hook
        self._searching = False
        self._fired = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != self._name or self._searching or self._fired:
            return None
        from importlib.util import find_spec

        self._searching = True
        try:
            spec = find_spec(name)
        finally:
            self._searching = False
        # A spec may be asked for and never loaded, so the watcher stays until a load succeeds.
        if spec is not None and hasattr(spec.loader, "exec_module"):
            self._watch(spec.loader)
        return spec

    def _watch(self, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            if self._first is not None:
                try:  # noqa: SIM105
                    __import__(self._first)
                except Exception:
                    pass  # the hook needs it too, and will name the cause
            execute(module)
            if module.__name__ == self._name and not self._fired:
                self.fire(sys.modules.get(self._name, module))

        loader.exec_module = exec_module

    def fire(self, module: ModuleType) -> None:
        self._fired = True
        try:
            self._hook(module)
        except Exception as error:
            warn(f"{self._name} is not fully instrumented: {error!r}")
