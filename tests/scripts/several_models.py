"""Models whose layers have the same name. Each model's is of another class."""

import torch
from torch import nn


class Generator(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.net = layer

    def forward(self, x):
        return self.net(x)


class Critic(Generator):
    pass


x = torch.ones(1)
Generator(nn.Softsign())(x)  # it has gone before the next is made
models = [Generator(nn.Tanh()), Critic(nn.ReLU()), Critic(nn.Sigmoid())]
for model in models:
    model(x)
