"""Says in which modules' calls a frame runs, from Python's stack alone."""

from __future__ import annotations

import collections
import gc
import weakref
from types import FrameType
from typing import Any

import torch

CALL = torch.nn.Module._call_impl.__code__
# A search reads all of Python's objects, and some programs make a new model for each call.
_MOST_SEARCHES = 50

# These go by a module's id, as a module need not be hashable.
_layers: dict[int, str] = {}
# The id of the outermost module that was first called around it, and its only path from there.
_places: dict[int, tuple[int, str | None]] = {}
# By a call's frame. A lazy module changes its class during its first call.
_classes: dict[int, str] = {}
_searches = 0


def _calls(frame: FrameType | None) -> list[FrameType]:
    """Outermost first."""
    calls = []
    while frame:
        if frame.f_code is CALL:
            calls.append(frame)
        frame = frame.f_back
    return calls[::-1]


def layer(frame: FrameType | None) -> str:
    """The innermost module that is being called, by its path in the outermost."""
    modules = [call.f_locals["self"] for call in _calls(frame)]
    for module in modules:
        if id(module) not in _layers:
            for path, inner in module.named_modules():
                _layers.setdefault(id(inner), path or type(inner).__name__)
                weakref.finalize(inner, _layers.pop, id(inner), None)
    return f"\t{_layers[id(modules[-1])]}" if modules else ""


def layer_and_calls(frame: FrameType | None) -> str:
    """Also the classes of all modules that are being called, and the innermost's path in the
    outermost if it can have no other."""
    if not (calls := _calls(frame)):
        return "\t\t\t"
    outermost, innermost = calls[0].f_locals["self"], calls[-1].f_locals["self"]
    if calls[-1].f_lineno == CALL.co_firstlineno:
        _classes[id(calls[-1])] = type(innermost).__name__
    if id(outermost) not in _places:
        _place(outermost)
    model, path = _places.get(id(innermost), (None, None))
    classes = " ".join(_classes.get(id(call), "?") for call in calls)
    return f"{layer(frame)}\t{classes}\t{path if model == id(outermost) and path else ''}"


def _children(module: Any) -> list[tuple[str, Any]]:
    return [it for it in vars(module).get("_modules", {}).items() if it[1] is not None]


def _place(model: Any) -> None:
    global _searches
    holders: collections.Counter[int] = collections.Counter()
    if _children(model) and (_searches := _searches + 1) <= _MOST_SEARCHES:
        alive = (it for it in gc.get_objects() if issubclass(type(it), torch.nn.Module))
        holders.update(id(child) for module in alive for _, child in _children(module))
    pending: list[tuple[Any, str | None]] = [(model, "")]
    while pending:
        module, path = pending.pop()
        if id(module) not in _places:
            _places[id(module)] = id(model), path
            weakref.finalize(module, _places.pop, id(module), None)
            for name, child in _children(module):
                is_known = path is not None and holders[id(child)] == 1
                pending.append((child, f"{path}.{name}".lstrip(".") if is_known else None))
