"""Starts recording in a process that has just imported torch."""

from __future__ import annotations

import os

import torch

from _optrace import agent, dynamo, location, scopes
from _optrace.backends.torch import futures, gpu, markers, operators, roles


def start() -> None:
    scopes.ensure_python_tier()
    agent.note("torch", torch.__version__)
    location.add_root(os.path.dirname(torch.__file__))
    dynamo.start(torch._C._dynamo.eval_frame)
    operators.start()
    gpu.watch()
    for install in (*markers.INSTALLERS, roles.roles, futures.futures):
        try:
            install()
        except Exception as error:
            agent.problem(f"some markers are missing: {install.__name__} failed: {error!r}")
