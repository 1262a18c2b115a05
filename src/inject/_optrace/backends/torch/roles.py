"""Notes what a process is in its job, where its environment does not say."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

from _optrace import agent, faults
from _optrace.backends.torch.wrapping import AnyFunction, replace
from _optrace.dynamo import hidden, transparent


def _then(action: Callable[[], None], function: AnyFunction) -> AnyFunction:
    @functools.wraps(function)
    @transparent
    def call_and_note(*args: Any, **kwargs: Any) -> Any:
        result = function(*args, **kwargs)
        faults.attempt(action, None)
        return result

    return call_and_note


@hidden
def _note_rank() -> None:
    """The workers of `torch.multiprocessing` share their parent's variables."""
    if torch.distributed.get_world_size() > 1:
        agent.note("rank", str(torch.distributed.get_rank()))


@hidden
def _note_worker() -> None:
    agent.note("worker", "DataLoader")
    agent.library.optrace_become_worker()


def roles() -> None:
    replace(torch.distributed, "init_process_group", functools.partial(_then, _note_rank))
    signals = torch.utils.data._utils.signal_handling
    # Each worker calls this as it starts, however it was started.
    signals._set_worker_signal_handlers = _then(_note_worker, signals._set_worker_signal_handlers)
