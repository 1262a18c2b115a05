"""Epochs of three steps, each with a new worker."""

import torch

model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for _ in range(4):
    for batch in torch.utils.data.DataLoader(torch.ones(3, 4), num_workers=1):
        model(batch).sum().backward()
        optimizer.step()
