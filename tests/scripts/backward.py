"""Backward passes of many kinds, each in its own range. Each layer has an operator of its own."""

import threading

import torch
from torch import nn
from torch.profiler import record_function
from torch.utils.checkpoint import checkpoint


class Layer(nn.Module):
    def __init__(self, operator):
        super().__init__()
        self.operator = operator

    def forward(self, x):
        return getattr(x, self.operator)()


class Net(nn.Module):
    def __init__(self, operator, **checkpointing):
        super().__init__()
        self.operator, self.checkpointing = operator, checkpointing
        self.add_module(f"{operator}_layer", Layer(operator))

    def forward(self, x):
        layer = getattr(self, f"{self.operator}_layer")
        if self.checkpointing:
            return checkpoint(layer, x, **self.checkpointing)
        return layer(x)


def leaf():
    return torch.full((2,), 0.5, requires_grad=True)


def train(operator):
    """The two threads take turns, with equal sequence numbers."""
    net = Net(operator)
    for _ in range(20):
        loss = net(leaf()).sum()
        turns.wait()
        with record_function(operator):
            loss.backward()


turns = threading.Barrier(2)
threads = [threading.Thread(target=train, args=(name,)) for name in ("tan", "exp")]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()

for operator, reentrant in [("sqrt", True), ("log", False)]:
    loss = Net(operator, use_reentrant=reentrant)(leaf()).sum()
    with record_function(operator):
        loss.backward()

loss = Net("tanh")(leaf()).sum()
with record_function("retained"):
    loss.backward(retain_graph=True)
    loss.backward()

x = leaf()
loss = Net("sin")(x).sum()
with record_function("first"):
    [gradient] = torch.autograd.grad(loss, x, create_graph=True)
with record_function("second"):
    gradient.backward(torch.ones(2))

# No operator makes the root above several outputs, though the last one shows its number.
outputs, gradients = [leaf().cosh(), leaf().cosh()], [torch.ones(2)] * 2
gradients[0].abs()
with record_function("roots"):
    torch.autograd.backward(outputs, gradients)
