"""Trains a tiny classifier for five steps, on a GPU if there is one. See docs/tutorial.md."""

from collections import OrderedDict

import torch
from torch import nn

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
layers = OrderedDict(hidden=nn.Linear(512, 2048), relu=nn.ReLU(), head=nn.Linear(2048, 10))
model = nn.Sequential(layers).to(device)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
inputs = torch.randn(256, 512, device=device)
labels = torch.randint(10, (256,), device=device)

for step in range(1, 6):
    optimizer.zero_grad()
    outputs = model(inputs)
    loss = nn.functional.cross_entropy(outputs, labels)
    loss.backward()
    optimizer.step()
    print(f"step {step}: loss {loss.item():.2f}")
