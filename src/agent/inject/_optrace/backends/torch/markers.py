"""Which parts of torch get a marker.

Tensor functions (`torch.sum`, `F.relu`) get none: the C++ tier sees their operators.
"""

from __future__ import annotations

import functools
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch

from _optrace import agent, faults, hooks, imports, location, scopes
from _optrace.backends.torch import census, compiles, inductor, layers, nvtx, steps
from _optrace.backends.torch.collectives import collectives
from _optrace.backends.torch.labels import mark, mark_each, mark_module_call, named, per_instance
from _optrace.dynamo import hidden

_STEP = per_instance(lambda self: f"optimizer.{type(self).__name__}.step", {})
_COUNTS_STEPS = agent.wants_steps()
_FOLLOWS_STEPS = _COUNTS_STEPS or census.MAY_BE_WANTED


def _module_marker(module: Any) -> str:
    kind = type(module)
    if kind.__name__ == "OptimizedModule" and kind.__module__.startswith("torch._dynamo"):
        return f"torch.compile.{type(module._orig_mod).__name__}"
    return f"nn.Module.{kind.__name__}.forward"


def modules() -> None:
    mark_module_call(_module_marker)

    @hidden
    def made(_result: None, /, *args: Any, **_kwargs: Any) -> None:
        faults.attempt(lambda: layers.remember(args[0]), None)

    for name in ("__init__", "__setstate__"):  # the second makes copies, and unpickles
        hooks.hook(torch.nn.Module, name, after=made)


@hidden
def _stepped(result: object, /, *args: Any, **kwargs: Any) -> None:
    census.after_step()
    if _COUNTS_STEPS:
        steps.finished(result, *args, **kwargs)


def mark_optimizer(kind: type) -> None:
    mark(kind, "step", _STEP, **{"after": _stepped, "role": hooks.STEP} if _FOLLOWS_STEPS else {})


def optimizers() -> None:
    """Marks a class's `step` once torch has wrapped it, at its first construction or unpickling."""

    @hidden
    def mark_step(_result: None, self: Any) -> None:
        faults.attempt(lambda: mark_optimizer(type(self)), None)
        faults.attempt(lambda: census.remember(self), None)

    hooks.hook(torch.optim.Optimizer, "_patch_step_function", after=mark_step)


@hidden
def _step_is_marked(result: None) -> None:
    census.after_mark()
    if _COUNTS_STEPS:
        steps.marked(result)


def _follow_package(package: ModuleType) -> None:
    """Another project has a package of this name too."""
    if hasattr(package, "PartialTraceWarning"):
        location.add_root(package.__path__[0])
        mark(
            package,
            "step",
            named("optrace.step"),
            after=_step_is_marked if _FOLLOWS_STEPS else None,
        )


def own_steps() -> None:
    imports.after_import("optrace", _follow_package)


def autograd() -> None:
    autograd, flags = torch.autograd, scopes.HANDS_OFF
    backward = named("torch.Tensor.backward", flags=flags, same_as="torch.autograd.backward")
    mark(torch.Tensor, "backward", backward)
    after = census.after_backward if census.MAY_BE_WANTED else None
    mark(autograd, "backward", named("torch.autograd.backward", flags=flags), after=after)
    mark_each(autograd, "torch.autograd", "grad", flags=flags)
    mark_each(autograd.functional, "torch.autograd.functional", "hessian jacobian jvp vjp hvp vhp")
    mark(autograd.Function, "apply", named("torch.autograd.Function.apply", counted=False))


def mark_compiled(compiled: Any, model: Any) -> Any:
    """Gives the function to call. A module keeps its type, and is marked as modules are."""
    if model is None or compiled is model or not isinstance(compiled, FunctionType):
        return compiled
    name, holder = getattr(model, "__name__", type(model).__name__), SimpleNamespace(call=compiled)
    mark(holder, "call", named(f"torch.compile.{name}", counted=False))
    if holder.call is not compiled and hasattr(compiled, "_torchdynamo_wrapper_id"):
        holder.call._torchdynamo_wrapper_id = id(holder.call)  # dynamo unwraps it as its own
    return holder.call


def compilers() -> None:
    compiling = named("torch.compile", counted=False)

    @hidden
    def label(*args: Any, **kwargs: Any) -> scopes.Label | None:
        """Without a model the call gives a decorator, which comes back here with one."""
        return None if (args[0] if args else kwargs.get("model")) is None else compiling

    @hidden
    def after(compiled: Any, /, model: Any = None, *_args: Any, **_kwargs: Any) -> Any:
        return faults.attempt(functools.partial(mark_compiled, compiled, model), None)

    mark(torch, "compile", label, after=after)
    mark_each(torch.jit, "torch.jit", "script trace")


def _follow_tracing(convert_frame: ModuleType) -> None:
    """`compiles` gives `_compile` the same role."""
    hooks.hook(convert_frame, "fullgraph_capture", role=hooks.COMPILER)


def _follow_guards(guards: ModuleType) -> None:
    hooks.hook(guards.CheckFunctionManager, "__init__", role=hooks.COMPILER)
    hooks.hook(guards.GuardManagerWrapper, "check", role=hooks.COMPILER)


def plain_functions_for_dynamo() -> None:
    """Tells the agent when dynamo can look at a function; see src/agent/cpython/inlining.rs."""
    if hooks.INLINES_CALLS:
        hooks.hook(torch._C._dynamo.eval_frame, "set_eval_frame", role=hooks.EVALUATOR_SWITCH)
        imports.after_import("torch._dynamo.convert_frame", _follow_tracing)
        imports.after_import("torch._dynamo.guards", _follow_guards)


def cuda() -> None:
    mark_each(
        torch.cuda,
        "torch.cuda",
        "synchronize current_device device_count empty_cache manual_seed memory_allocated "
        "reset_peak_memory_stats set_device",
    )
    mark_each(torch.cuda.CUDAGraph, "torch.cuda.CUDAGraph", "capture_begin capture_end replay")
    for kind in (torch.cuda.Event, torch.cuda.Stream):  # both do their work in `__new__`
        if "__new__" in vars(kind):
            mark(kind, "__new__", named(f"torch.cuda.{kind.__name__}"))


INSTALLERS = (
    plain_functions_for_dynamo,
    modules,
    optimizers,
    own_steps,
    autograd,
    compilers,
    compiles.compiling,
    inductor.autotuning,
    nvtx.ranges,
    cuda,
    collectives,
)
