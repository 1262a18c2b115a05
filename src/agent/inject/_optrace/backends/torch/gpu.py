"""What the agent must know of torch's use of a GPU."""

from __future__ import annotations

import os

import torch

from _optrace import agent, faults, imports, settings


def watch() -> None:
    if settings.late and not torch.version.hip:
        torch.cuda._lazy_call(_start_late)
    else:
        _check_tracer()
    imports.after_import("triton._C.libproton", lambda _: agent.library.optrace_share_cupti())


def _start_late() -> None:
    from _optrace import late

    faults.attempt(late.start_cuda, None)


def _check_tracer() -> None:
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
