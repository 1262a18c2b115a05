"""Each module's path in its model, as `named_modules` spells it: `encoder.layers.3.self_attn`.

A module does not know its parent, so the model is the outermost module that has been called.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from _optrace.dynamo import hidden


class _Place(NamedTuple):
    path: str
    model: int  # the id of the module that the path starts from
    reference: object  # removes this entry when its module dies


_places: dict[int, _Place] = {}


@hidden
def path_of(
    module: Any,
    callers: Callable[[], list[Any]],
    called: Container[int],
    moved: Callable[[int], None],
) -> str:
    """`callers` gives the modules in whose calls we are, innermost first. `called` holds the ids of
    modules that were called before, and `moved` learns those whose path changes."""
    if id(module) not in _places and (around := callers()):
        outer, *further_out = around
        # A window can open in the middle of a call, so the caller may have no place yet.
        prefix = path_of(outer, further_out.copy, called, moved)
        # It may also have gained this module since its first call.
        for inner, path in _walk(outer, prefix, called).values():
            if id(inner) not in _places:
                _place(inner, path, _places[id(outer)].model)
    if id(module) not in _places:
        found = _walk(module, "", ())
        # A slice of a `Sequential` holds parts of a model, and must not rename them.
        for key, (inner, path) in reversed(found.items()):
            place = _places.get(key)
            if place is None or place.model in found or place.model not in _places:
                _place(inner, path, id(module))
                moved(key)
    return _places[id(module)].path


@hidden
def _place(module: Any, path: str, model: int) -> None:
    # `pop` gets the dead reference as its default, and runs no Python frame.
    reference = weakref.ref(module, functools.partial(_places.pop, id(module)))
    _places[id(module)] = _Place(path, model, reference)


@hidden
def _walk(top: Any, prefix: str, closed: Container[int]) -> dict[int, tuple[Any, str]]:
    """By id, the modules from `top` down, but not into `closed` ones. A shared module gets its
    first path. `named_modules` itself may be overridden, and needs modules to be hashable."""
    found: dict[int, tuple[Any, str]] = {}
    pending = [(top, prefix)]
    while pending:
        module, path = pending.pop()
        if module is None or id(module) in found or (module is not top and id(module) in closed):
            continue
        found[id(module)] = module, path
        for name, child in reversed(list(vars(module).get("_modules", {}).items())):
            parts = (path,) if name == "_orig_mod" else (path, name)  # torch.compile's wrapper
            pending.append((child, ".".join(filter(None, parts))))
    return found
