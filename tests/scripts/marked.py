"""Calls marked functions that no structural case covers."""

import contextlib
import tempfile

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional


class Foo(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


class Bar(Foo):
    pass


class Raises(torch.nn.Module):
    def forward(self):
        raise ValueError


class Wraps(torch.optim.SGD):
    def step(self):
        super().step()


x = torch.ones(2, requires_grad=True)
Bar.apply(x).sum().backward()

with contextlib.suppress(ValueError):
    Raises()()
torch.optim.SGD([x])
Wraps([x]).step()
with torch.device("cpu"):
    x.sum().backward()
torch.autograd.functional.hvp(torch.sum, x, x)
torch.compile(torch.nn.Tanh(), backend="eager")(x)

with tempfile.TemporaryDirectory() as folder:
    dist.init_process_group("gloo", store=dist.FileStore(f"{folder}/s", 1), rank=0, world_size=1)
    dist.all_reduce(torch.ones(1))
    functional.all_reduce(torch.ones(1), "sum", dist.group.WORLD).wait()
    dist.destroy_process_group()
