"""Two ranks train one model, and rank 1 sleeps in each step. A fork loads torch only once."""

import os
import sys
import time

import torch
import torch.distributed as dist


def train(rank, store):
    dist.init_process_group("gloo", store=dist.FileStore(store, 2), rank=rank, world_size=2)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64, bias=False))
    optimizer, other = torch.optim.SGD(model.parameters(), lr=0.0), dist.new_group()
    for _ in range(10):
        pending = dist.all_reduce(torch.ones(100), group=other, async_op=True)
        pending.wait()
        time.sleep(0.15 * rank)
        model(torch.ones(64)).sum().backward()
        optimizer.step()
    dist.destroy_process_group()


child = os.fork()
train(int(child == 0), sys.argv[1])
if child:
    os.waitpid(child, 0)
