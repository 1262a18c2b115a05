"""A decoder's training on two ranks. The first starts the second, and they meet through a file."""

from __future__ import annotations

import contextlib
import datetime
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, distributed, nn

from optrace_coverage import make
from scenario_programs.models import decoder
from scenario_programs.models.modes import STORE, Mode, compiled, model, sized, train

_PATIENCE = datetime.timedelta(minutes=5)


@contextlib.contextmanager
def _second_rank() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        store = os.path.join(folder, "store")
        settings = os.environ | {STORE: store, "RANK": "1"}
        second = subprocess.Popen([sys.executable, *sys.argv], env=settings)
        try:
            yield store
            if status := second.wait():
                raise RuntimeError(f"the second rank ended with {status}")
        finally:
            second.kill()


def _train(spread: Callable[[decoder.Decoder], nn.Module], mode: Mode) -> Tensor:
    rank = int(STORE in os.environ)
    # NCCL refuses two ranks on one GPU.
    has_own_gpu = make.device.type == "cuda" and torch.cuda.device_count() > 1
    if make.device.type == "cuda":
        make.device = torch.device("cuda", rank if has_own_gpu else 0)
        torch.cuda.set_device(make.device)
    with contextlib.nullcontext(os.environ[STORE]) if rank else _second_rank() as store:
        distributed.init_process_group(
            "nccl" if has_own_gpu else "gloo",
            store=distributed.FileStore(store, 2),
            rank=rank,
            world_size=2,
            timeout=_PATIENCE,
        )
        net = decoder.Decoder()
        for block in net.blocks:
            block.forward = compiled(block.forward, mode)
        net = spread(net)
        logits = train(net, torch.optim.AdamW(net.parameters(), lr=1e-5), decoder.batch, mode)
        distributed.barrier()
        distributed.destroy_process_group()
    return logits


@model("ddp", Mode.EAGER, Mode.COMPILED)
def _replicated(mode: Mode) -> Tensor:
    # Dynamo cuts a graph where DDP starts another bucket.
    bucket_mb, distributed._DEFAULT_FIRST_BUCKET_BYTES = sized((25, 1 << 20), (0.01, 1 << 10))
    return _train(
        lambda net: nn.parallel.DistributedDataParallel(net, bucket_cap_mb=bucket_mb), mode
    )


@model("fsdp", Mode.EAGER, Mode.COMPILED)
def _sharded(mode: Mode) -> Tensor:
    from torch.distributed.fsdp import fully_shard

    def shard(net: decoder.Decoder) -> nn.Module:
        # A mesh that makes its own group would take NCCL wherever there is a GPU.
        mesh = distributed.DeviceMesh.from_group(distributed.group.WORLD, make.device.type)
        for part in [*net.blocks, net]:
            fully_shard(part, mesh=mesh)
        return net

    return _train(shard, mode)
