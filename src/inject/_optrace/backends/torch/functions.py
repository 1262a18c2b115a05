"""The marker of `torch.autograd.Function.apply`."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from _optrace.backends.torch.wrapping import AnyFunction, named, wrap
from _optrace.dynamo import hidden, transparent


def _unbound_apply(base: Any) -> AnyFunction:
    method = inspect.getattr_static(base, "apply")
    if isinstance(method, classmethod):
        return method.__func__

    @transparent
    def apply(cls: Any, /, *args: Any, **kwargs: Any) -> Any:  # newer torch has it in C
        return method.__get__(None, cls)(*args, **kwargs)

    return apply


def _hide_from_torchscript(apply: object) -> None:
    """TorchScript compiles a class's own methods, static ones aside, and cannot compile this."""
    frontend = getattr(torch.jit, "frontend", None)
    if frontend is not None:
        is_static = frontend.is_static_fn
        frontend.is_static_fn = lambda kind, name: (
            is_static(kind, name) or inspect.getattr_static(kind, name, None) is apply
        )


def autograd_functions() -> bool:
    """Wraps `Function.apply`, and gives it to each direct subclass, present or future, as its own.

    All share one object, so that dynamo and cloudpickle still take it for the inherited method.
    """
    base = torch.autograd.Function
    wrapper = wrap(_unbound_apply(base), named("torch.autograd.Function.apply", counted=False))
    apply: Any = classmethod(wrapper)
    base.apply = apply

    _hide_from_torchscript(apply)

    @hidden
    def adopt(kind: Any) -> None:
        owned = [
            vars(each).get("apply", apply) for each in kind.__mro__[: kind.__mro__.index(base)]
        ]
        override = next((method for method in owned if method is not apply), None)
        if override is None and base in kind.__bases__:
            kind.apply = apply
        elif override is not None and inspect.getattr_static(kind, "apply") is apply:
            kind.apply = override  # or one base's copy of ours would hide another base's own

    @hidden
    def on_subclass(cls: Any, /, **kwargs: Any) -> None:
        super(base, cls).__init_subclass__(**kwargs)
        adopt(cls)

    for kind in base.__subclasses__():
        adopt(kind)
    base.__init_subclass__ = classmethod(on_subclass)
    return True
