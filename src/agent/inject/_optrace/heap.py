"""Finds what the program has made before the Python tier started."""

from __future__ import annotations

import gc
from itertools import chain, compress
from typing import Any


def classes(base: type) -> list[type]:
    """It and all that are derived from it."""
    found, pending = {}, [base]
    while pending:
        kind = pending.pop()
        if id(kind) not in found:
            found[id(kind)] = kind
            pending += type.__subclasses__(kind)
    return list(found.values())


def instances(*bases: type) -> list[Any]:
    """Oldest first, roughly. Those that `gc.freeze` has hidden are missing.

    We hold all objects only during one call that runs no Python. If another thread ran meanwhile,
    a tuple that it is still building could not grow.
    """
    wanted = {id(kind) for base in bases for kind in classes(base)}
    everything: list[Any] = []
    take = map(everything.extend, map(gc.get_objects, (2, 1, 0)))
    search = compress(everything, map(wanted.__contains__, map(id, map(type, everything))))
    let_go = map(list.clear, [everything])
    return [found for found in list(chain(take, search, let_go)) if found is not None]
