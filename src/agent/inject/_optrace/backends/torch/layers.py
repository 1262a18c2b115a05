"""Each module's path in its model, as `named_modules` spells it: `encoder.layers.3.self_attn`.

A module does not know its parent, so its model is sought among all modules that are alive. A
model whose paths another has taken gets its class before them: `Discriminator.net`.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Container, Iterable
from typing import Any, NamedTuple


class _Place(NamedTuple):
    path: str
    model: int  # the id of the module that the path starts from
    reference: weakref.ref[Any]  # removes this entry when its module dies


# By id, oldest first. Each reference removes its entry when the module dies.
_alive: dict[int, weakref.ref[Any]] = {}
_newest = 0
# A search reads all modules. These bound its share in a program that has thousands of models.
_searchable, _SEARCHABLE_PER_MODEL = 500_000, 500
_places: dict[int, _Place] = {}
# By the paths of the models' children: the model that has each, and the name of its class.
_owners: dict[str, tuple[weakref.ref[Any], str]] = {}


def remember(module: Any) -> None:
    """Takes each module as it is made."""
    global _newest
    _newest = id(module)
    _alive[id(module)] = weakref.ref(module, functools.partial(_alive.pop, id(module)))


def path_of(
    module: Any,
    callers: Callable[[], list[Any]],
    called: Container[int],
    moved: Callable[[int], None],
) -> str:
    """`callers` gives the modules in whose calls we are, innermost first. `called` holds the ids of
    modules that were called before, and `moved` learns those whose path changes."""
    if not _is_placed(module) and (around := callers()):
        outer, *further_out = around
        # A window can open in the middle of a call, so the caller may have no place yet.
        prefix = path_of(outer, further_out.copy, called, moved)
        # It may also have gained this module since its first call.
        for inner, path in _walk(outer, prefix, called).values():
            if not _is_placed(inner):
                _place(inner, path, _places[id(outer)].model)
    if not _is_placed(module):
        _adopt(_model_of(module), moved)
    return _places[id(module)].path


def alive(keys: Iterable[int] | None = None) -> list[tuple[Any, str]]:
    """All modules, or those with these ids, each with its path if it has one yet."""
    references = [_alive.get(key) for key in (list(_alive) if keys is None else keys)]
    modules = [module for it in references if it and (module := it()) is not None]
    return [(it, _places[id(it)].path if _is_placed(it) else "") for it in modules]


def _children(module: Any) -> dict[str, Any]:
    children: dict[str, Any] = vars(module).get("_modules", {})
    return children


def _model_of(module: Any) -> Any:
    """The outermost module that holds this one. Of several holders, the oldest counts."""
    global _searchable
    _searchable += _SEARCHABLE_PER_MODEL
    # A loss is often made anew for each call, and is not worth a search.
    is_bare = not _children(module) and not vars(module).get("_parameters")
    if (is_bare and id(module) == _newest) or _searchable < len(_alive):
        return module
    _searchable -= len(_alive)
    holders: dict[int, Any] = {}
    for reference in list(_alive.values()):
        if (holder := reference()) is not None:
            for child in list(_children(holder).values()):
                holders.setdefault(id(child), holder)
    while id(module) in holders:
        module = holders.pop(id(module))
    return module


def _is_placed(module: Any) -> bool:
    """A module that dies at the recursion limit leaves its entry behind."""
    place = _places.get(id(module))
    return place is not None and place.reference() is module


def _adopt(model: Any, moved: Callable[[int], None]) -> None:
    found = _walk(model, "", ())
    # A slice of a `Sequential` holds parts of a model, and must not rename them.
    own = [
        (inner, path)
        for key, (inner, path) in reversed(found.items())
        if not _is_placed(inner) or (top := _places[key].model) in found or top not in _places
    ]
    prefix = _claim(model, [path for _, path in own if path and "." not in path], found)
    for inner, path in own:
        _place(inner, _join(prefix, path), id(model))
        moved(id(inner))


def _claim(model: Any, children: list[str], parts: Container[int]) -> str:
    """The first prefix under which the children's paths are free. Those of one of its own parts
    are, and so are those of a model of its class that has gone."""
    kind = type(model).__name__

    def is_free(path: str) -> bool:
        reference, their_kind = _owners.get(path, (None, kind))
        other = reference and reference()
        return their_kind == kind if other is None else id(other) in parts

    prefixes = itertools.chain(["", kind], (f"{kind}#{number}" for number in itertools.count(2)))
    prefix = next(each for each in prefixes if all(is_free(_join(each, c)) for c in children))
    _owners.update((_join(prefix, child), (weakref.ref(model), kind)) for child in children)
    return prefix


def _join(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _place(module: Any, path: str, model: int) -> None:
    # `pop` gets the dead reference as its default, and runs no Python frame.
    reference = weakref.ref(module, functools.partial(_places.pop, id(module)))
    _places[id(module)] = _Place(path, model, reference)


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
        for name, child in reversed(list(_children(module).items())):
            is_compiled = name == "_orig_mod"  # inside torch.compile's wrapper
            pending.append((child, path if is_compiled else _join(path, name)))
    return found
