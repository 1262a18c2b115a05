"""Passes each limit of a recording: depth, and the lengths of a name and of shapes."""

import sys

import torch
from torch.profiler import record_function

x = torch.ones(2, requires_grad=True)
with record_function("\x01" * (1 << 20)):
    torch.cat([x.detach()] * 140_000)

scopes = []
for number in range(int(sys.argv[1])):
    scopes.append(record_function(f"step {number}").__enter__())
    x = x.neg()
x.sum().backward()
for scope in scopes[::2]:
    scope.__exit__(None, None, None)
