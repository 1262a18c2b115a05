"""Starts recording in a process that has just imported torch."""

from __future__ import annotations

import os

import torch

from _optrace import agent, dynamo, hooks, location, scopes, settings
from _optrace.backends.torch import census, futures, gpu, markers, operators, roles


def start() -> None:
    scopes.ensure_python_tier()
    agent.note("torch", torch.__version__)
    location.add_root(os.path.dirname(torch.__file__))
    dynamo.start(torch._C._dynamo.eval_frame, torch.compiler.is_dynamo_compiling)
    operators.start()
    gpu.watch()
    installers = [*markers.INSTALLERS, roles.roles, futures.futures, operators.watch_switch]
    if not hooks.MAY_PATCH:
        from _optrace.backends.torch import unpatched

        installers = [unpatched.script_past_wrappers, *installers, unpatched.autograd_in_scripts]
    if settings.late:
        from _optrace.backends.torch import earlier

        installers += earlier.INSTALLERS
    for install in [*installers, census.install]:
        try:
            install()
        except Exception as error:
            agent.problem(f"some markers are missing: {install.__name__} failed: {error!r}")
