"""Finds the user's variables that statements add to, such as `losses` in `losses.append(loss)`.

It reads the source of the running files, and runs none of the program's code.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import linecache
import os
import re
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any, NamedTuple

from _optrace import agent

_ADDING = {"append", "appendleft", "extend", "insert", "add", "update", "setdefault"}
# A function with one of these names may hold the dictionary that `f_locals` fills.
_USE_LOCALS = {"locals", "vars", "exec", "eval", "f_locals"}
_SEQUENCES: tuple[Any, ...] = (list, tuple, set, collections.deque)
# The parser would warn of a wrong one.
_ESCAPE = re.compile(r"\\.")
_DEEPEST, _MOST_VALUES = 3, 1000


class _Statement(NamedTuple):
    names: tuple[str, ...]  # `self.outputs` has two
    line: int
    function: str  # the one around it
    label: str


def find(frames: list[FrameType]) -> Iterator[tuple[str, object]]:
    """Each variable's name with its statement's line, and its value."""
    main = vars(sys.modules["__main__"]) if "__main__" in sys.modules else {}
    for frame in frames:
        if statements := _statements(frame.f_code.co_filename):
            yield from _resolve(statements, frame.f_code.co_name, _locals(frame), frame.f_globals)
    # Python takes `__file__` away as the script ends.
    script = main.get("__file__") or _fields(main.get("__loader__")).get("path")
    yield from _resolve(_statements(str(script)), "", {}, main)


def contents(value: Any, depth: int = _DEEPEST) -> list[Any]:
    """It, or else the last values in it and in the containers that it holds."""
    if issubclass(type(value), dict):
        inner = list(dict.values(value))
    elif kind := next((it for it in _SEQUENCES if issubclass(type(value), it)), None):
        inner = list(kind.__iter__(value))
    else:
        return [value]
    found: list[object] = []
    del inner[:-_MOST_VALUES]
    while inner and depth and len(found) < _MOST_VALUES:
        found += contents(inner.pop(), depth - 1)
    return found or [value]  # it counts, so that containers which hold each other soon end


def _resolve(
    statements: list[_Statement], function: str, own: dict[str, Any], shared: dict[str, Any]
) -> Iterator[tuple[str, object]]:
    """The statement of another method counts too, as it may have the same `self`."""
    for (first, *rest), _, around, label in statements:
        is_own = first in own and (around == function or first == "self")
        value = (own if is_own else shared).get(first)
        for name in rest:
            value = _fields(value).get(name)
        if value is not None:
            yield label, value


def _fields(value: object) -> dict[str, Any]:
    with contextlib.suppress(AttributeError):
        return dict(object.__getattribute__(value, "__dict__"))
    return {}


def _locals(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 a frame holds on to the copy that it gives, and so to its tensors."""
    code = frame.f_code
    is_a_function = code.co_flags & 1
    if not is_a_function or _USE_LOCALS.intersection(code.co_names):
        return {}
    found = dict(copy := frame.f_locals)
    if type(copy) is dict and frame.f_trace is None:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            copy.pop(name, None)
    return found


@functools.lru_cache(maxsize=256)
def _statements(path: str) -> list[_Statement]:
    encoded = os.fsencode(path)
    if not (length := agent.library.optrace_users_name(encoded)):
        return []
    try:
        tree = ast.parse(_ESCAPE.sub("__", "".join(linecache.getlines(path))))
    except (SyntaxError, ValueError):  # the file has changed, or is a notebook's cell
        return []
    file, found = os.fsdecode(encoded[-length:]), []
    pending: list[tuple[Any, str]] = [(tree, "")]
    while pending:
        node, function = pending.pop()
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            function = node.name
        if names := _names(_added_to(node)):
            label = f"{'.'.join(names)} ({file}:{node.lineno})"
            found.append(_Statement(names, node.lineno, function, label))
        pending += ((child, function) for child in ast.iter_child_nodes(node))
    return sorted(found, key=lambda it: it.line)


def _added_to(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Call(func=ast.Attribute(value=target, attr=method)) if method in _ADDING:
            return target
        case ast.AugAssign(target=target, op=ast.Add()):
            return target
        case ast.Assign(targets=[ast.Subscript(value=target)]):
            return target
    return None


def _names(node: ast.AST | None) -> tuple[str, ...]:
    """`history["loss"]` stands for all of `history`."""
    match node:
        case ast.Name(id=name):
            return (name,)
        case ast.Attribute(value=owner, attr=name) if names := _names(owner):
            return (*names, name)
        case ast.Subscript(value=owner):
            return _names(owner)
    return ()
