"""Prints things that must be the same with and without the profiler."""

import copy
import inspect
import pickle
import tempfile
import warnings

import torch
import torch.distributed as dist
from torch import nn


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.ReLU())

    def forward(self, x):
        return self.body(x) + 1


class Breaks(Net):
    def forward(self, x):
        torch._dynamo.graph_break()
        return Twice.apply(self.body(x))


class CallsTwice(nn.Module):
    def forward(self, x):
        return Twice.apply(x)


class Overrides(torch.autograd.Function):
    @classmethod
    def apply(cls, _x):
        return "overridden"


class Both(Twice, Overrides):
    pass


class Deprecated(nn.Module):
    def forward(self):
        for level in range(1, 6):
            warnings.warn("old", stacklevel=level)


class Logged(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        print(function.__name__, function is torch.Tensor.backward, function is torch.sum)
        return super().__torch_function__(function, types, args, kwargs)


def show(graph, _inputs):
    print([str(node.target).split(" at 0x")[0] for node in graph.graph.nodes])
    return graph


def gradient(x):
    return torch.autograd.grad([(x * x).sum()], [x])


def scripted_class():
    class Point:
        def __init__(self, x: torch.Tensor):
            self.x = x

    point = torch.jit.script(Point)

    class Holder:
        def __init__(self, inner: Point):
            self.inner = inner

    return torch.jit.script(Holder)(point(torch.ones(1))).inner.x


def reduces(x):
    dist.all_reduce(x)
    return Twice.apply(x)


class Reduces(nn.Module):
    def forward(self, x):
        x = x + 1
        dist.all_reduce(x)
        return x


torch.manual_seed(0)
net, x = Net(), torch.ones(1, 4)
print(torch.compile(net, backend=show, fullgraph=True)(x))
print(torch.compile(nn.Sequential(Breaks(), Net()), backend=show)(x))
print(torch.compile(torch.compile(lambda x: net(x) * 3, backend=show), backend=show)(x))
optimizer = torch.optim.Adam(net.parameters())
torch.optim.lr_scheduler.StepLR(optimizer, 1)
net(x).sum().backward()
torch.compile(optimizer.step, backend=show)()
with tempfile.TemporaryDirectory() as folder:
    dist.init_process_group("gloo", store=dist.FileStore(f"{folder}/s", 1), rank=0, world_size=1)
    reducing = torch.compile(reduces, backend=show, fullgraph=True)
    print(reducing(x.clone()), reducing(x.clone()))
    print(torch.export.export(Reduces(), (x,), strict=True).graph)
    dist.destroy_process_group()
resized = torch.compile(Net(), backend=show)
for rows in (2, 2, 3, 4, 1):
    resized(torch.ones(rows, 4))
print(dict(torch._dynamo.utils.counters["stats"]))

print(torch.jit.script(CallsTwice())(x), Both.apply(x), nn.Module.__call__(self=net, x=x))
print(torch.compile(Twice.apply, backend=show)(x.clone().requires_grad_()))
print(torch.export.export(net, (x,)).graph)
print(torch.fx.symbolic_trace(net).code)
print(torch.jit.script(net)(x), torch.jit.trace(net, x)(x), scripted_class())
print(torch.jit.script(gradient)(x.clone().requires_grad_()))
print(sorted(vars(copy.deepcopy(net))), pickle.loads(pickle.dumps(net))(x))
for function in (dist.all_reduce, torch.autograd.grad, torch.cuda.synchronize, torch.jit.script):
    print(pickle.loads(pickle.dumps(function)) is function, inspect.signature(function))
print(inspect.signature(optimizer.step), inspect.signature(Twice.apply))
torch.sum(x.clone().requires_grad_().as_subclass(Logged)).backward()
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    Deprecated()()
print([(warning.filename, warning.lineno) for warning in caught])
