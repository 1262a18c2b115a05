"""Notes what a process is in its job, where its environment does not say."""

from __future__ import annotations

import torch

from _optrace import agent, faults, hooks
from _optrace.dynamo import hidden


def note_rank() -> None:
    """The workers of `torch.multiprocessing` share their parent's variables."""
    if torch.distributed.get_world_size() > 1:
        agent.note("rank", str(torch.distributed.get_rank()))


@hidden
def _joined_group(*_args: object, **_kwargs: object) -> None:
    faults.attempt(note_rank, None)


def note_worker() -> None:
    agent.note("worker", "DataLoader")
    agent.library.optrace_become_worker()


@hidden
def _became_worker(*_args: object) -> None:
    faults.attempt(note_worker, None)


def roles() -> None:
    hooks.hook(torch.distributed, "init_process_group", after=_joined_group)
    signals = torch.utils.data._utils.signal_handling
    # Each worker calls this as it starts, however it was started.
    hooks.hook(signals, "_set_worker_signal_handlers", after=_became_worker)
