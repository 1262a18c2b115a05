"""The Python fallback tier: operators through a dispatch mode, where the C++ tier cannot load."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from _optrace import scopes
from _optrace.backends.torch.wrapping import BACKEND
from _optrace.dynamo import hidden, transparent
from _optrace.location import user_location


def operator_name(operator: Any) -> str:
    namespace, _, name = getattr(getattr(operator, "_schema", None), "name", "").partition("::")
    if not name:
        return "<unknown_op>"
    return f"torch.ops.aten.{name}" if namespace == "aten" else f"{namespace}::{name}"


class _Operators(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self) -> None:
        super().__init__()
        self._calls: dict[str, Iterator[int]] = collections.defaultdict(lambda: itertools.count(1))

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # or torch.compile would run everything eagerly

    def __torch_dispatch__(
        self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = operator_name(operator)
        if name.startswith("profiler::"):  # the plumbing of `record_function`
            return operator(*args, **(kwargs or {}))
        label = (scopes.encode(name), BACKEND.encode(), self._calls[name], 0, 0, b"")
        return scopes.sink_for(BACKEND).call(operator, tuple(args), dict(kwargs or {}), label)


@hidden
def _open_range(name: str) -> None:
    scopes.push(name, 1, *user_location(), BACKEND)


def _mark_user_ranges() -> None:
    kind = torch.autograd.profiler.record_function
    enter, leave = kind.__enter__, kind.__exit__

    @functools.wraps(enter)
    @transparent
    def marked_enter(self: Any) -> Any:
        result = enter(self)
        if not torch.compiler.is_dynamo_compiling():
            _open_range(self.name)
        return result

    @functools.wraps(leave)
    @transparent
    def marked_leave(self: Any, *exception: Any) -> Any:
        if not torch.compiler.is_dynamo_compiling():
            scopes.pop()
        return leave(self, *exception)

    kind.__enter__, kind.__exit__ = marked_enter, marked_leave


def install() -> None:
    _mark_user_ranges()
    _Operators().__enter__()
