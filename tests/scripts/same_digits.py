"""Prints every bit of some results that torch computes in another way under a dispatch mode."""

import hashlib
import threading

import torch
from torch.profiler import record_function


def show(name, tensor):
    print(name, hashlib.sha256(repr(tensor.tolist()).encode()).hexdigest())


torch.manual_seed(0)
torch.set_num_threads(1)
matrix = torch.randn(40, 40)
show("svdvals", torch.linalg.svdvals(matrix))
show("eigvalsh", torch.linalg.eigvalsh(matrix + matrix.T))
for name, function in [("prod", torch.prod), ("cumprod", lambda x: x.cumprod(0).sum())]:
    leaf = (torch.rand(50) + 0.5).requires_grad_()
    function(leaf).backward()
    show(name, leaf.grad)
with torch.no_grad():
    layer = torch.nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    show("attention", layer(torch.randn(2, 5, 16)))

with record_function("a/b"):
    matrix.neg()
thread = threading.Thread(target=matrix.cos)
thread.start()
thread.join()

# A collective's own range is asynchronous: it holds nothing that follows on its thread.
torch.distributed.init_process_group(
    "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
)
work = torch.distributed.all_reduce(matrix, async_op=True)
torch.ones(1).tan()
work.wait()
torch.distributed.destroy_process_group()
