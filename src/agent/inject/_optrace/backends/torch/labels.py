"""Gives the calls of torch's functions their labels."""

from __future__ import annotations

import functools
import itertools
import sys
import weakref
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from _optrace import agent, faults, scopes
from _optrace.backends.torch import census, layers
from _optrace.dynamo import hidden

BACKEND = "torch"
_BACKEND = BACKEND.encode()


class _Instance(NamedTuple):
    """src/agent/python/shortcut.rs reads the first three fields by position."""

    kind: type | None  # None once the label is out of date
    label: scopes.Label
    # These remove the entry when the instance dies, here and from the shortcut. At the recursion
    # limit that fails, so a reader checks the first.
    reference: weakref.ref[Any]
    shortcut_reference: weakref.ref[Any]


def mark(owner: object, name: str, label: scopes.Label | scopes.Labeller, **more: Any) -> None:
    scopes.sink_for(BACKEND).mark(owner, name, label, **more)


def mark_each(owner: object, prefix: str, attributes: str, *, flags: int = 0) -> None:
    """Gives each of the space-separated attributes that exists the marker `prefix.attribute`."""
    for attribute in attributes.split():
        mark(owner, attribute, named(f"{prefix}.{attribute}", flags=flags))


def named(name: str, *, counted: bool = True, flags: int = 0, same_as: str = "") -> scopes.Label:
    """Scopes under one name, whose calls are counted process-wide.

    `__torch_function__` sends one call of the user's through its function twice, and so does a
    function that only forwards to `same_as`.
    """
    key = hash(same_as or name) if counted else 0
    calls = itertools.count(1, 1 if counted else 0)
    return scopes.Label(scopes.encode(name), _BACKEND, calls, key, flags)


def mark_module_call(name_of: Callable[[Any], str]) -> None:
    known: dict[int, _Instance] = {}
    function = torch.nn.Module.__call__
    mark(torch.nn.Module, "__call__", per_instance(name_of, known, module_call=function.__code__))
    scopes.sink_for(BACKEND).add_shortcut(function, known)


def per_instance(
    name_of: Callable[[Any], str], known: dict[int, _Instance], module_call: CodeType | None = None
) -> scopes.Labeller:
    """Scopes named after `self`, whose calls are counted per instance.

    The counts are kept in `known`, by id: an attribute would end up in the user's copies and
    pickles, and a module need not be hashable. A module may call itself; an optimizer's `step`
    inside its own is a base class's.
    """
    unknown = scopes.Label(b"<unknown>", _BACKEND, itertools.count(1))

    def place(module: Any, callers: Callable[[], list[Any]]) -> str:
        moved: list[int] = []

        def outdate(key: int) -> None:
            moved.append(key)
            if entry := known.get(key):
                known[key] = entry._replace(kind=None)
                agent.forget(key)

        path = layers.path_of(module, callers, known, outdate)
        census.of_modules(moved)
        return path

    def make(instance: Any) -> scopes.Label:
        key, layer = id(instance), ""
        if (entry := known.get(key)) and entry.reference() is not instance:
            del known[key]
        if module_call:
            callers = functools.partial(_calling_modules, instance, module_call)
            layer = faults.attempt(lambda: place(instance, callers), "")
        calls = known[key].label.calls if key in known else itertools.count(1)
        name, repeat = scopes.encode(name_of(instance)), 0 if module_call else key
        made = scopes.Label(name, _BACKEND, calls, repeat, scopes.ANY_LINE, scopes.encode(layer))
        # `pop` gets the dead reference as its default, and runs no Python frame.
        known[key] = _Instance(
            type(instance),
            made,
            weakref.ref(instance, functools.partial(known.pop, key)),
            weakref.ref(instance, functools.partial(agent.forget, key)),
        )
        agent.forget(key)
        return made

    @hidden
    def label(*args: Any, **kwargs: Any) -> scopes.Label | None:
        instance = args[0] if args else kwargs.get("self")
        if instance is None:
            return None
        entry = known.get(id(instance))
        # Lazy modules change class.
        if entry is None or entry.kind is not type(instance) or entry.reference() is not instance:
            return faults.attempt(functools.partial(make, instance), unknown)
        return entry.label

    return label


def _calling_modules(callee: Any, module_call: CodeType) -> list[Any]:
    """The modules in whose calls this thread is, innermost first. A frame that dynamo has compiled
    runs other code under the same name."""
    modules: list[Any] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        code = frame.f_code
        if code.co_name == module_call.co_name and code.co_filename == module_call.co_filename:
            first = frame.f_locals.get("self")
            is_new = first is not callee and not (modules and first is modules[-1])
            if is_new and issubclass(type(first), torch.nn.Module):
                modules.append(first)
        frame = frame.f_back
    return modules
