"""Rank N calls `sin` N + 1 times. Under torchrun, the ranks also train one model together."""

import os

import torch
import torch.distributed as dist

rank = int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"])
for _ in range(rank + 1):
    torch.ones(1).sin()
if dist.is_torchelastic_launched():
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    model(torch.ones(2)).sum().backward()
    dist.barrier()
    dist.destroy_process_group()
