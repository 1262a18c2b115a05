"""Lets a DataLoader's workers finish what they were asked for, and then end by themselves.

How far they had come when the program left its loop would otherwise be chance.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import weakref
from typing import Any

import torch
from torch.utils.data import _utils, dataloader

# A worker under torch.profiler writes its record as it ends.
_PATIENCE_S = 600.0
_OWNER = "_optrace_owner"


def settle() -> None:
    kind: Any = dataloader._MultiProcessingDataLoaderIter
    reset, shut_down = kind._reset, kind._shutdown_workers
    live: weakref.WeakSet[Any] = weakref.WeakSet()
    os.register_at_fork(after_in_child=live.clear)

    def finish_and_reset(self: Any, *arguments: Any, **options: Any) -> None:
        if self in live:
            _receive_the_rest(self)
        # The last to be registered runs first, and so before `multiprocessing` kills the workers.
        atexit.unregister(shut_all_down)
        atexit.register(shut_all_down)
        reset(self, *arguments, **options)
        live.add(self)
        setattr(self, _OWNER, os.getpid())

    def finish_and_shut_down(self: Any) -> None:
        if vars(self).pop(_OWNER, None) != os.getpid():
            shut_down(self)
            return
        with contextlib.suppress(Exception):  # a worker has died, which the program was told
            _receive_the_rest(self)
        usual, _utils.MP_STATUS_CHECK_INTERVAL = _utils.MP_STATUS_CHECK_INTERVAL, _PATIENCE_S
        try:
            shut_down(self)
        finally:
            _utils.MP_STATUS_CHECK_INTERVAL = usual

    def shut_all_down() -> None:
        for batches in list(live):
            finish_and_shut_down(batches)

    kind._reset, kind._shutdown_workers = finish_and_reset, finish_and_shut_down


def _receive_the_rest(batches: Any) -> None:
    """A worker whose iterable dataset has ended answers no more."""

    def is_due(task: tuple[Any, ...]) -> bool:
        return len(task) == 1 and batches._workers_status[task[0]]

    with torch.autograd.profiler.record_function(batches._profile_name):
        while any(map(is_due, batches._task_info.values())):
            index, batch = batches._get_data()
            batches._task_info.pop(index, None)
            if isinstance(batch, _utils.worker._IterableDatasetStopIteration):
                tasks = batches._task_info.items()
                batches._task_info = {at: it for at, it in tasks if it[0] != batch.worker_id}
