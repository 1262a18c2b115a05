"""Finds torch's collectives, whose set changes with each release, and marks them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

import torch

from _optrace import agent, faults, hooks, imports, scopes
from _optrace.backends.torch.labels import mark, named
from _optrace.dynamo import hidden

# pybind11 starts a docstring, or each overload in it, with the signature.
_RETURNS_WORK = re.compile(r"\) -> [\w.:]*\bWork\b")
_TAKES_GROUP_AND_TENSORS = re.compile(r"^\w+\((?=.*ProcessGroup)(?=.*Tensor)")


def _mark_methods() -> set[str]:
    """Marks the methods that give a `Work` or have an operator. Returns their names."""
    c10d, found = torch._C._distributed_c10d, set()
    for class_name, kind in list(vars(c10d).items()):
        if isinstance(kind, type) and issubclass(kind, c10d.ProcessGroup | c10d.Backend):
            for name, attribute in vars(kind).items():
                method = getattr(attribute, "__func__", None)
                if inspect.isbuiltin(method) and (
                    _RETURNS_WORK.search(method.__doc__ or "")
                    or torch._C._jit_get_schemas_for_operator(f"c10d::{name}_")
                ):
                    mark(kind, name, named(f"ProcessGroup.{class_name}.{name}"))
                    found.add(name)
    return found


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _users(module: ModuleType, primitives: set[str]) -> list[str]:
    """The module's functions that name a primitive, or such a function.

    A barrier also ends the making of a group, so it counts only in a function of its own name. A
    context manager is left out: its call does none of its work.
    """
    uses = {}
    for name, value in vars(module).items():
        # `isinstance` would ask the deprecated `reduce_op` for its class, which warns.
        inner = inspect.unwrap(value) if issubclass(type(value), FunctionType) else None
        is_own = isinstance(inner, FunctionType) and inner.__globals__ is vars(module)
        if inner and is_own and not inspect.isgeneratorfunction(inner):
            names = _names_in(inner.__code__)
            uses[name] = {used for used in names if used == name or not used.endswith("barrier")}
    found: set[str] = set()
    while more := {name for name in uses.keys() - found if uses[name] & (primitives | found)}:
        found |= more
    # Of two names for one function, its own comes first.
    return sorted(found, key=lambda name: (vars(module)[name].__name__ != name, name))


def _mark_functional(module: ModuleType) -> None:
    namespaces = {"_c10d_functional", "_c10d_functional_autograd", "c10d_functional"}
    for name in _users(module, namespaces):
        if not name.startswith("_"):
            mark(module, name, named(f"{module.__name__}.{name}"))


def _note_newest_group() -> None:
    for group, name in list(torch.distributed.distributed_c10d._world.pg_names.items())[-1:]:
        agent.library.optrace_add_group(scopes.encode(name), group.size())


@hidden
def _registered(*_args: object, **_kwargs: object) -> None:
    faults.attempt(_note_newest_group, None)


def collectives() -> None:
    distributed = torch.distributed
    if not distributed.is_available():
        return
    native = [
        name
        for name, value in vars(distributed).items()
        if type(value) is BuiltinFunctionType
        and _TAKES_GROUP_AND_TENSORS.search(value.__doc__ or "")
    ]
    for name in (*_users(distributed.distributed_c10d, _mark_methods()), *native):
        mark(distributed, name, named(f"torch.distributed.{name}"))
    mark(distributed.Work, "wait", named("torch.distributed.Work.wait"))
    hooks.hook(distributed.distributed_c10d, "_register_process_group", after=_registered)
    imports.after_import("torch.distributed._functional_collectives", _mark_functional)
