"""Rank 1 is late in each step. Rank 0 is slow once, and so records other steps than rank 1."""

import os
import sys
import time

import torch
import torch.distributed as dist

child = os.fork()
rank = int(child == 0)
dist.init_process_group("gloo", store=dist.FileStore(sys.argv[1], 2), rank=rank, world_size=2)
x = torch.ones(8, requires_grad=True)
optimizer = torch.optim.SGD([x])
for step in range(64):
    time.sleep(0.04 * rank)
    dist.all_reduce(x.detach())
    if (step, rank) == (9, 0):
        time.sleep(0.3)
    optimizer.step()
dist.destroy_process_group()
if child:
    os.waitpid(child, 0)
