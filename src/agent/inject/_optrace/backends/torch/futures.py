"""Tells the agent of a `record_function` range that a future will end, as RPC's are.

No operator is recorded for that, and the range would hold all later work until the future is done.
"""

from __future__ import annotations

import sys
from typing import Any

import torch

from _optrace import agent, scopes
from _optrace.dynamo import hidden


def futures() -> None:
    # TorchScript compiles the methods of `record_function`, so they stay as they are.
    operator = torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction
    attach = operator._op

    @hidden
    def hand_over(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1).f_back  # of the operator's `__call__`
        owner = caller.f_locals.get("self") if caller else None
        if agent.recording[0] and isinstance(owner, torch.autograd.profiler.record_function):
            agent.library.optrace_hand_over(scopes.encode(owner.name))
        return attach(*args, **kwargs)

    operator._op = hand_over
