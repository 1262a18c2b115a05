"""Which parts of torch get a marker.

Tensor functions (`torch.sum`, `F.relu`) get none: replacing them breaks TorchScript, pickling and
`__torch_function__`, and the C++ tier sees their operators anyway.
"""

from __future__ import annotations

import functools
import inspect
from types import FunctionType, ModuleType
from typing import Any

import torch

from _optrace import agent, faults, imports, scopes
from _optrace.backends.torch import inductor, steps
from _optrace.backends.torch.functions import autograd_functions
from _optrace.backends.torch.wrapping import (
    AnyFunction,
    is_wrapped,
    mark,
    named,
    per_instance,
    replace,
    wrap,
    wrap_module_call,
)
from _optrace.dynamo import hidden, transparent


def _module_marker(module: Any) -> str:
    kind = type(module)
    if kind.__name__ == "OptimizedModule" and kind.__module__.startswith("torch._dynamo"):
        return f"torch.compile.{type(module._orig_mod).__name__}"
    return f"nn.Module.{kind.__name__}.forward"


def modules() -> None:
    replace(torch.nn.Module, "__call__", lambda call: wrap_module_call(call, _module_marker))


def optimizers() -> None:
    """Wraps a class's `step` when torch does, at its first construction or unpickling."""
    label = per_instance(lambda self: f"optimizer.{type(self).__name__}.step", {})

    def extend(patch_step: AnyFunction) -> AnyFunction:
        @functools.wraps(patch_step)
        @hidden
        def patch_and_wrap_step(self: Any) -> None:
            kind = type(self)
            before = kind.step
            patch_step(self)
            if kind.step is not before or not is_wrapped(before):
                kind.step = wrap(kind.step, label)
                if agent.wants_steps():
                    kind.step = steps.counted(kind.step)

        patch_and_wrap_step.__dict__["_roctx_wrapped"] = True
        return patch_and_wrap_step

    replace(torch.optim.Optimizer, "_patch_step_function", extend)


def autograd() -> None:
    flags = scopes.HANDS_OFF
    mark(torch.Tensor, "torch.Tensor", "backward", flags=flags, same_as="torch.autograd.backward")
    mark(torch.autograd, "torch.autograd", "backward grad", flags=flags)
    mark(torch.autograd.functional, "torch.autograd.functional", "hessian jacobian jvp vjp hvp vhp")


def _wrap_compile(compile_: AnyFunction) -> AnyFunction:
    marked = wrap(compile_, named("torch.compile", counted=False))

    @functools.wraps(marked)
    @transparent
    def compile_and_wrap(*args: Any, **kwargs: Any) -> Any:
        model = args[0] if args else kwargs.get("model")
        if model is None or torch.compiler.is_dynamo_compiling():
            return compile_(*args, **kwargs)  # a decorator, which comes back here with the model
        if args and is_wrapped(model) and isinstance(getattr(model, "__self__", None), type):
            # `Function.apply`. Dynamo traces torch's own from a frame of its making; ours it skips.
            args = (torch._dynamo.external_utils.wrap_inline(model), *args[1:])
        compiled = marked(*args, **kwargs)
        if not isinstance(compiled, FunctionType) or compiled is model:
            return compiled  # a module keeps its type, and is marked as modules are
        kind = type(model).__name__
        name = faults.attempt(lambda: str(getattr(model, "__name__", kind)), kind)
        wrapper = wrap(compiled, named(f"torch.compile.{name}", counted=False))
        if hasattr(compiled, "_torchdynamo_wrapper_id"):  # lets dynamo unwrap it as its own
            wrapper._torchdynamo_wrapper_id = id(wrapper)
        return wrapper

    return compile_and_wrap


def _wrap_script(script: AnyFunction) -> AnyFunction:
    @functools.wraps(script)
    @transparent
    def past_our_frames(
        obj: Any, optimize: Any = None, _frames_up: int = 0, *args: Any, **kwargs: Any
    ) -> Any:
        # Names in a scripted class are looked up in the caller's frame, now two further up.
        return script(obj, optimize, _frames_up + 2, *args, **kwargs)

    wrapper: AnyFunction = wrap(past_our_frames, named("torch.jit.script"))
    return wrapper


def compilers() -> None:
    replace(torch, "compile", _wrap_compile)
    replace(torch.jit, "script", _wrap_script)
    mark(torch.jit, "torch.jit", "trace")


def cuda() -> None:
    mark(
        torch.cuda,
        "torch.cuda",
        "synchronize current_device device_count empty_cache manual_seed memory_allocated "
        "reset_peak_memory_stats set_device",
    )
    mark(torch.cuda.CUDAGraph, "torch.cuda.CUDAGraph", "capture_begin capture_end replay")
    for kind in (torch.cuda.Event, torch.cuda.Stream):  # both do their work in `__new__`
        if not is_wrapped(kind.__new__):
            kind.__new__ = staticmethod(wrap(kind.__new__, named(f"torch.cuda.{kind.__name__}")))


def _functional_collectives(module: ModuleType) -> None:
    public = [
        name
        for name, value in vars(module).items()
        if inspect.isfunction(value) and value.__module__ == module.__name__ and name[0] != "_"
    ]
    mark(module, module.__name__, " ".join(public))
    # Dynamo puts these in place of the plain collectives, and guards their defaults by name.
    for original in getattr(module, "traceable_collective_remaps", {}).values():
        wrapper: Any = getattr(module, original.__name__, None)
        if is_wrapped(wrapper):
            wrapper.__defaults__ = original.__defaults__


def _wrap_group_method(method: AnyFunction, name: str, marker: str) -> AnyFunction:
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return method(self, *args, **kwargs)

    # For a Python subclass, pybind11 takes our wrapper for an override and calls it back, without
    # end, unless the calling frame has the method's name and `self`.
    call.__code__ = call.__code__.replace(co_name=name)
    functools.update_wrapper(transparent(call), method)
    wrapper: AnyFunction = wrap(call, named(marker))
    return wrapper


def collectives() -> None:
    distributed = torch.distributed
    if not distributed.is_available():
        return
    mark(
        distributed,
        "torch.distributed",
        "all_reduce all_gather all_gather_into_tensor all_gather_object reduce_scatter "
        "reduce_scatter_tensor broadcast broadcast_object_list reduce gather gather_object "
        "scatter scatter_object_list all_to_all all_to_all_single send recv isend irecv barrier "
        "monitored_barrier",
    )
    imports.after_import("torch.distributed._functional_collectives", _functional_collectives)
    methods = (
        "allreduce allgather allgather_base _allgather_base reduce_scatter _reduce_scatter_base "
        "reduce_scatter_tensor alltoall alltoall_base broadcast reduce gather scatter send recv "
        "barrier"
    )
    for class_name, kind in list(vars(distributed).items()):
        if class_name.startswith("ProcessGroup") and isinstance(kind, type):
            for name in vars(kind).keys() & methods.split():
                marker = f"ProcessGroup.{class_name}.{name}"
                replace(kind, name, functools.partial(_wrap_group_method, name=name, marker=marker))


INSTALLERS = (
    modules,
    optimizers,
    autograd,
    autograd_functions,
    compilers,
    inductor.autotuning,
    cuda,
    collectives,
)
