"""Starts recording in a process that has just imported torch."""

from __future__ import annotations

import functools
import os
from typing import Any

import torch

from _optrace import agent, dynamo, location, scopes
from _optrace.backends.torch import markers, native, roles
from _optrace.messages import warn


def start() -> None:
    scopes.ensure_python_tier()
    agent.note("torch", torch.__version__)
    location.add_root(os.path.dirname(torch.__file__))
    dynamo.start(torch._C._dynamo.eval_frame)
    dynamo.hidden(scopes.pop)
    _start_operator_tier()
    _watch_gpu()
    for install in (*markers.INSTALLERS, roles.roles, _watch_torch_profiler):
        try:
            install()
        except Exception as error:
            agent.problem(f"some markers are missing: {install.__name__} failed: {error!r}")


def _start_operator_tier() -> None:
    try:
        scopes.native_tiers["torch"] = native.load()
    except native.UnavailableError as error:
        text = (
            "the C++ tier is unavailable, so the Python fallback tier runs. Lost: operators called "
            "by other operators or on other threads, autograd nodes, and the link from backward "
            "to forward. The program also runs slower, and under a dispatch mode torch computes a "
            f"few operators in another way, which changes their last digits. Cause: {error}"
        )
        warn(text)
        agent.note("tier", "python")
        agent.note("warning", text)
        from _optrace.backends.torch import fallback

        fallback.install()
    else:
        agent.note("tier", "c++")


def _watch_gpu() -> None:
    """Makes sure that a program which uses a GPU behind the agent's back is told so."""
    reported = False

    def check() -> None:
        nonlocal reported
        if reported or agent.has_tracer():
            return
        reported = True
        if torch.version.hip:
            cause = "this torch is built for ROCm. Cure: run `optrace profile --gpu rocm`."
        else:
            path = os.environ.get("CUDA_INJECTION64_PATH")
            cause = (
                f"the CUDA driver did not load optrace; CUDA_INJECTION64_PATH is {path!r}. Cure: "
                "run without other CUDA tools (nsys, ncu), and leave that variable to optrace."
            )
        agent.problem(f"GPU kernels are not recorded: {cause}")

    torch.cuda._lazy_call(check)


def _watch_torch_profiler() -> None:
    """Two RecordFunction callbacks work side by side, but two users of CUPTI do not."""
    prepare = torch.autograd.profiler._prepare_profiler
    reported = False

    @functools.wraps(prepare)
    @dynamo.hidden
    def check_and_prepare(config: Any, activities: Any, *args: Any, **kwargs: Any) -> Any:
        nonlocal reported
        if not reported and torch.profiler.ProfilerActivity.CUDA in activities:
            reported = True
            agent.problem(
                "the program's own torch.profiler asks for GPU activity, but CUPTI serves one tool "
                "per process: it gets no kernels, and optrace may lose some. Cure: give it "
                "activities=[ProfilerActivity.CPU], or run it without optrace."
            )
        return prepare(config, activities, *args, **kwargs)

    torch.autograd.profiler._prepare_profiler = check_and_prepare
