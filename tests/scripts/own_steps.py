"""Marks its own steps, each of which has two of an optimizer's."""

import torch

import optrace

optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
for step in range(1, 9):
    with torch.profiler.record_function(f"step {step}"):
        for _ in range(1 if step == 1 else 2):
            optimizer.step()
    optrace.step()
