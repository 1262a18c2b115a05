"""One graph with as many nodes as the argument says. Its first node runs again after the others."""

import sys

import torch

first = x = torch.ones(2, requires_grad=True).sinh()
for _ in range(int(sys.argv[1])):
    x = x.neg()
x.sum().backward(retain_graph=True)
first.sum().backward()
