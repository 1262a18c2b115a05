"""Puts a scope around a function, and the wrapper in the function's place."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from _optrace import scopes
from _optrace.backends.torch.dynamo import hidden, transparent

AnyFunction = Callable[..., Any]
# Labels the scope of a call with these arguments.
Labeller = Callable[[tuple[Any, ...], dict[str, Any]], scopes.Label]

BACKEND = "torch"
_BACKEND = BACKEND.encode()


class _Site:
    """All that a wrapper needs of ours."""

    __slots__ = ("call", "label")

    def __init__(self, label: Labeller) -> None:
        self.call = scopes.sink_for(BACKEND).call
        self.label = label

    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle copies a class's wrappers by value. They must work where we are absent."""
        return type(None), ()


def is_wrapped(function: object) -> bool:
    return getattr(function, "_roctx_wrapped", False) is True


def wrap(original: AnyFunction, label: Labeller) -> Any:
    site: _Site | None = _Site(label)

    @functools.wraps(original)
    @transparent
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or site is None:
            return original(*args, **kwargs)
        return site.call(original, args, kwargs, site.label(args, kwargs))

    wrapper.__dict__["_roctx_wrapped"] = True
    return wrapper


def named(name: str, *, counted: bool = True, flags: int = 0, same_as: str = "") -> Labeller:
    """Scopes under one name, whose calls are counted process-wide.

    `__torch_function__` sends one call of the user's through its wrapper twice, and so does a
    function that only forwards to `same_as`.
    """
    encoded = scopes.encode(name)
    key = hash(same_as or name) if counted else 0
    label = (encoded, _BACKEND, itertools.count(1, 1 if counted else 0), key, flags)
    return hidden(lambda _args, _kwargs: label)


def per_instance(name_of: Callable[[Any], str], *, reentrant: bool) -> Labeller:
    """Scopes named after `self`, whose calls are counted per instance.

    The counts are kept here, by id: an attribute would end up in the user's copies and pickles,
    and a module need not be hashable.
    """
    known: dict[int, tuple[type, scopes.Label, object]] = {}

    @hidden
    def label(args: tuple[Any, ...], kwargs: dict[str, Any]) -> scopes.Label:
        instance = args[0] if args else kwargs["self"]
        entry = known.get(id(instance))
        if entry is None or entry[0] is not type(instance):  # lazy modules change class
            key = id(instance)
            name = scopes.encode(name_of(instance))
            calls = entry[1][2] if entry else itertools.count(1)
            made = (name, _BACKEND, calls, 0 if reentrant else key, scopes.ANY_LINE)
            # `pop` gets the dead reference as its default, and runs no Python frame.
            reference = weakref.ref(instance, functools.partial(known.pop, key))
            entry = known[key] = (type(instance), made, reference)
        return entry[1]

    return label


def replace(owner: Any, attribute: str, make_wrapper: Callable[[AnyFunction], Any]) -> None:
    """Replaces a function wherever torch looks it up by identity. Absent ones are passed over."""
    original = getattr(owner, attribute, None)
    if original is None or is_wrapped(original):
        return
    wrapper = make_wrapper(original)
    setattr(owner, attribute, wrapper)
    # Pickle, and torch's own comparisons, find it in the module that defines it.
    home = sys.modules.get(getattr(original, "__module__", None) or "")
    if home is not None and vars(home).get(attribute) is original:
        setattr(home, attribute, wrapper)
    builtin = torch.jit._builtins._find_builtin(original)
    if builtin is not None:
        torch.jit._builtins._register_builtin(wrapper, builtin)


def mark(owner: Any, prefix: str, attributes: str, *, flags: int = 0, same_as: str = "") -> None:
    """Gives each of the space-separated attributes the marker `prefix.attribute`."""
    for attribute in attributes.split():
        label = named(f"{prefix}.{attribute}", flags=flags, same_as=same_as)
        replace(owner, attribute, functools.partial(wrap, label=label))
