"""Makes each call 100 times, so that CPython specializes it: before, in and after compiled code."""

import torch


class Same(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x + 0

    @staticmethod
    def backward(_context, gradient):
        return gradient


class Idle(torch.optim.Optimizer):
    def step(self):
        pass


def calls(name):
    for _ in range(100):
        with torch.profiler.record_function(name):
            Same.apply(module.__call__(x)).backward()
            optimizer.step()
            torch.cuda.empty_cache()


@torch.compile(backend="eager")
def compiled(x):
    x = x.sin()
    torch.compiler.disable(calls)("disabled")
    return x.cos()


module, x = torch.nn.Identity(), torch.ones(1, requires_grad=True)
optimizer = Idle([x], {})
calls("before")
compiled(x)
calls("after")

# A new function often gets the address of a dead one.
for number in range(300):

    def idle():
        pass

    idle.__name__ = f"idle_{number % 3}"
    made = torch.compile(idle, backend="eager")
    if number >= 297:
        made()
