"""Nests backward passes until autograd moves to a worker thread, as it always does on a GPU."""

import torch


class Nests(torch.autograd.Function):
    @staticmethod
    def forward(context, x, depth):
        context.depth = depth
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        with torch.enable_grad():
            x = torch.ones(1, requires_grad=True)
            (Nests.apply(x, context.depth - 1) if context.depth else x.sin()).backward()
        return gradient, None


loss = Nests.apply(torch.ones(1, requires_grad=True), 64)
with torch.profiler.record_function("around"):
    loss.backward()
