"""Under OPTRACE_NO_PATCHES, puts a plain wrapper where a hook would have patched the function.

The wrapper has the agent run the same hook, so the markers are the same. But the program's tools
can see it, and a name that was bound to the function earlier passes it by.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from types import ClassMethodDescriptorType, FunctionType, ModuleType
from typing import Any

from _optrace import dynamo

Function = Callable[..., Any]


class _Hooked(functools.partial[Any]):
    def __reduce__(self) -> tuple[Any, ...]:
        """cloudpickle copies a class's wrappers by value. They must work where we are absent."""
        return type(None), ()


def replace(owner: object, name: str, attach: Callable[[Any], None], run_hook: Function) -> None:
    """Wraps a function where it is declared. `attach` gives a Python function its hook."""
    declared = getattr(owner, name)
    if isinstance(owner, type):
        owner = next(base for base in owner.__mro__ if name in vars(base))
        declared = vars(owner)[name]
    if isinstance(declared, ClassMethodDescriptorType):  # `Function.apply`, in torch 2.16
        declared = classmethod(declared)
    original = inner = getattr(declared, "__func__", declared)
    if not isinstance(original, FunctionType):
        takes_self = isinstance(owner, type)
        inner = _forwarder(original, None, name, takes_self)
    elif original.__globals__ is globals():
        return
    else:
        code = original.__code__
        takes_self = code.co_varnames[: code.co_argcount][:1] == ("self",)
    attach(inner)
    wrapper = _forwarder(original, _Hooked(run_hook, inner), name, takes_self)
    is_decorated = isinstance(declared, staticmethod | classmethod)
    setattr(owner, name, type(declared)(wrapper) if is_decorated else wrapper)
    # Pickle, and the function's neighbours, find it in the module that defines it.
    home = sys.modules.get(getattr(original, "__module__", ""))
    if isinstance(owner, ModuleType) and getattr(home, name, None) is original:
        setattr(home, name, wrapper)


def _forwarder(original: Any, hooked: Function | None, name: str, takes_self: bool) -> Function:
    """A method's frame must have a local `self` and code of its own, with the method's name.

    torch.profiler crashes unless each frame with the code of `Module.__call__` has a module there.
    pybind11 takes any other frame for an override in Python, and calls it back without end.
    """
    is_tracing = dynamo.is_tracing

    def function(*args: Any, **kwargs: Any) -> Any:
        return (original if is_tracing() or hooked is None else hooked)(*args, **kwargs)

    def method(self: Any, *args: Any, **kwargs: Any) -> Any:
        return (original if is_tracing() or hooked is None else hooked)(self, *args, **kwargs)

    # Dynamo guards a function's defaults by the name that now leads here.
    function.__defaults__ = getattr(original, "__defaults__", None)
    chosen: Any = method if takes_self else function
    chosen.__code__ = chosen.__code__.replace(co_name=name)
    return functools.wraps(original)(dynamo.hidden(chosen, callees=False))
