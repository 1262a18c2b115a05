"""Makes 500 nodes in each of 600 steps."""

import torch
from room import wait_for_room

x = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([x], lr=0)
for _ in range(600):
    y = x
    for _ in range(500):
        y = y.neg()
    y.backward()
    wait_for_room()
    optimizer.step()
