"""The backends by name. One that fails never stops the others."""

from __future__ import annotations

from _optrace.messages import warn

TYPE_CHECKING = False  # importing `typing` would slow every Python's start
if TYPE_CHECKING:
    from collections.abc import Callable

_installers: dict[str, Callable[[], None]] = {}
_tried: set[str] = set()


def register(name: str, installer: Callable[[], None]) -> None:
    _installers[name] = installer


def install(names: list[str]) -> None:
    for name in names:
        if name in _tried:
            continue
        _tried.add(name)
        try:
            if name not in _installers:
                __import__(f"_optrace.backends.{name}")
            if name in _installers:
                _installers[name]()
            else:
                warn(f"backend '{name}' was imported but did not register itself")
        except Exception as error:
            warn(f"backend '{name}' is not installed: {error!r}")
