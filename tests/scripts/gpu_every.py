"""Keeps the GPU busy, replays a graph from its start, and waits at the start of each step."""

import torch
from torch import nn

WIDTH = 4096
with torch.device("cuda"):
    frozen = nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False), nn.Tanh()).requires_grad_(False)
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4)))
    x = torch.rand(WIDTH, WIDTH)
optimizer, graph = torch.optim.SGD(model.parameters(), lr=0.0), torch.cuda.CUDAGraph()
frozen(x)
with torch.cuda.graph(graph):
    features = frozen(x)
for _ in range(60):
    graph.replay()
    loss = model(features).sum()
    loss.backward()
    optimizer.step()
    loss.item()
