"""Makes marked calls, some in ways that a wrapper could break, and prints what is patched."""

import ctypes
import os
import sys
import tempfile
import types

import torch
import torch.distributed as dist
from own_memory import is_restore_redirected, mapped, points_into
from torch.profiler import ProfilerActivity, profile


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x * 2

    @staticmethod
    def backward(_context, gradient):
        return gradient * 2


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.PReLU()

    def forward(self, x):
        return Twice.apply(self.inner(x))


class Group(dist.ProcessGroup):
    """pybind11 looks for an override of each method that is called."""


def step(x):
    net(x).backward()
    optimizer.step()


def gradient(x):
    return torch.autograd.grad([x.sum()], [x])[0]


def scripted_class():
    number = int

    @torch.jit.script
    class Box:
        def __init__(self, value: "number"):
            self.value = value


def originals(thing):
    """The function, and all that it wraps."""
    thing = getattr(thing, "__func__", thing)
    return [thing, *(originals(thing.__wrapped__) if hasattr(thing, "__wrapped__") else [])]


def patched():
    agent = mapped("/liboptrace_agent", "x")
    marked = [torch.nn.Module.__call__, torch.optim.SGD.step, Twice.apply, compiled]
    marked += [
        sys.modules["_frozen_importlib"]._load_unlocked,
        sys.modules["_optrace.agent"].finish,
    ]
    functions = [function for thing in marked for function in originals(thing)]
    builtin = originals(vars(dist.ProcessGroup)["barrier"])[-1]
    definition = ctypes.c_size_t.from_address(id(builtin) + object.__basicsize__).value
    found = {
        "imports": is_restore_redirected(),
        "vectorcall": any(points_into(agent, id(it), type(it).__basicsize__) for it in functions),
        "definitions": points_into(agent, definition, 16),
        "types": any(type(function) is not types.FunctionType for function in functions),
    }
    return [name for name, is_patched in found.items() if is_patched]


net, x = Net(), torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD(net.parameters())
step(x)
with profile(activities=[ProfilerActivity.CPU], with_stack=True):
    step(x)
compiled = torch.compile(lambda x: net(x).sin(), backend="eager", fullgraph=True)
compiled(x)
assert torch.jit.script(gradient)(x).item() == 1
scripted_class()
with tempfile.TemporaryDirectory() as folder:
    store = dist.FileStore(os.path.join(folder, "store"), 1)
    dist.init_process_group("gloo", store=store, rank=0, world_size=1)
    dist.all_reduce(torch.ones(1))
    dist.destroy_process_group()
try:
    Group(0, 1).allreduce([torch.ones(1)])
except RuntimeError as error:
    assert "No backend" in str(error), error
print(*patched())
