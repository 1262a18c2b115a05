"""GPU work of each kind, each in a range of its own. The last is still running at the exit."""

import torch
from torch.profiler import record_function

x = torch.ones(1 << 20, device="cuda")
with record_function("copies"):
    x.cpu().cuda().clone()
with record_function("fill"):
    x.sum()  # a reduction across blocks clears its semaphores with a fill

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    x.neg_().abs_()
for _ in range(3):
    graph.replay()

with record_function("late"):
    torch.cuda._sleep(1_000_000_000)
