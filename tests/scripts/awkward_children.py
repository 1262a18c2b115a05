"""Forks a child that calls `sin`: with the environment `cleared`, or where it can write `no_file`.
Or it forks two `ranks`, which learn theirs only from their process group."""

import os
import resource
import sys
import tempfile
from unittest import mock

import torch


def work(rank, store=None):
    if store:
        torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    for _ in range(rank + 1):
        torch.ones(1).sin()
    if store:
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


def fork(*arguments, count=1):
    torch.multiprocessing.start_processes(work, arguments, count, start_method="fork")


if sys.argv[1] == "cleared":
    with mock.patch.dict(os.environ, {"HOME": "/"}, clear=True):
        fork()
elif sys.argv[1] == "no_file":
    tempfile.gettempdir()
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
    fork()
else:
    with tempfile.TemporaryDirectory() as folder:
        fork(f"{folder}/store", count=2)
