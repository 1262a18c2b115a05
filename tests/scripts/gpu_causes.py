"""What can make a step slow on a real GPU. Tests find a line by its comment."""

import torch
import torch.distributed as dist
from torch.profiler import record_function

x, host, pinned = torch.ones(1024, device="cuda"), torch.ones(1024), torch.ones(1024).pin_memory()
event = torch.cuda.Event()
for name, action in {
    "item": lambda: x[0].item(),  # item
    "cpu": lambda: x.cpu(),  # cpu
    "upload": lambda: host.to("cuda"),  # upload
    "nonzero": lambda: x.nonzero(),  # nonzero
    "device": lambda: torch.cuda.synchronize(),  # device
    "event": lambda: event.record() or event.synchronize(),  # event
    "free": lambda: (pinned.to("cuda", non_blocking=True), x.clone()),
}.items():
    action()
    torch.cuda._sleep(50_000_000)
    with record_function(name):
        action()
    torch.cuda.synchronize()

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    x.sin()
with torch.cuda.nvtx.range("steady"):
    for _ in range(3):
        graph.replay()

dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1024, 4).cuda())
model(x).sum().backward()
dist.destroy_process_group()
