"""Finds torch's collectives, whose set changes with each release, and marks them."""

from __future__ import annotations

import ctypes
import functools
import inspect
import re
import weakref
from collections.abc import Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType

import torch

from _optrace import agent, faults, hooks, imports, scopes
from _optrace.backends.torch import native
from _optrace.backends.torch.labels import mark, named
from _optrace.dynamo import hidden

# pybind11 starts a docstring, or each overload in it, with the signature.
_RETURNS_WORK = re.compile(r"\) -> [\w.:]*\bWork\b")
_TAKES_GROUP_AND_TENSORS = re.compile(r"^\w+\((?=.*ProcessGroup)(?=.*Tensor)")
# By address. Each has the agent forget its process group, before another can take that place.
_groups: dict[int, weakref.ref[object]] = {}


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


def _note_groups(newest_only: bool) -> None:
    groups = list(torch.distributed.distributed_c10d._world.pg_names.items())
    remove = agent.library.optrace_remove_group
    remove.argtypes = ctypes.c_size_t, ctypes.py_object
    for group, name in groups[-1:] if newest_only else groups:
        address = native.address_of(group)
        _groups[address] = weakref.ref(group, functools.partial(remove, address))
        agent.library.optrace_add_group(ctypes.c_size_t(address), scopes.encode(name), group.size())


@hidden
def _registered(*_args: object, **_kwargs: object) -> None:
    faults.attempt(lambda: _note_groups(newest_only=True), None)


def _watch_operators() -> None:
    """Records each collective's size and group; see src/agent/torch/collectives.rs."""
    try:
        native.require(agent.library.optrace_start_collectives, native.LIBRARY)
    except native.UnavailableError as error:
        agent.problem(f"collectives have no sizes or groups with this torch: {error}")
        return
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for full_name in torch._C._dispatch_get_all_op_names():
        if not full_name.startswith("c10d::") or has_kernel(full_name, "BackendSelect"):
            continue
        name, _, overload = full_name.partition(".")
        try:
            schema = torch._C._dispatch_find_schema_or_throw(name, overload).schema()
        except RuntimeError:
            continue  # it has a kernel, but nothing has defined it yet
        arguments = [argument.name for argument in schema.arguments]
        if "process_group" in arguments:
            places = len(arguments), arguments.index("process_group")
            agent.library.optrace_watch_collective(
                name.encode(), overload.encode(), *places, "barrier" not in name
            )


def collectives() -> None:
    distributed = torch.distributed
    if not distributed.is_available():
        return
    built_in = [
        name
        for name, value in vars(distributed).items()
        if type(value) is BuiltinFunctionType
        and _TAKES_GROUP_AND_TENSORS.search(value.__doc__ or "")
    ]
    for name in (*_users(distributed.distributed_c10d, _mark_methods()), *built_in):
        mark(distributed, name, named(f"torch.distributed.{name}"))
    mark(distributed.Work, "wait", named("torch.distributed.Work.wait"))
    hooks.hook(distributed.distributed_c10d, "_register_process_group", after=_registered)
    _note_groups(newest_only=False)
    imports.after_import("torch.distributed._functional_collectives", _mark_functional)
    if "torch" in scopes.native_tiers:
        _watch_operators()
