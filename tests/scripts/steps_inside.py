"""Makes its only optimizer step in the middle of a model's call."""

import torch
from torch import nn


class Steps(nn.Module):
    def forward(self, x):
        optimizer.step()
        return x


x = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([x])
nn.Sequential(nn.Tanh(), nn.Sequential(Steps(), nn.ReLU()), nn.Sigmoid())(x)
