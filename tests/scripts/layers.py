"""Modules in many arrangements. Each probe calls an operator that nothing else calls."""

import torch
from torch import nn


class Probe(nn.Module):
    def __init__(self, operator):
        super().__init__()
        self.operator = operator

    def forward(self, x):
        return getattr(x, self.operator)()


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(4, 2, 4, batch_first=True), 4
        )
        self.early = Probe("sin")
        self.body = nn.Sequential(nn.Identity(), Probe("cos"))
        self.heads = nn.ModuleDict()

    def forward(self, x):
        x = self.body[1:](self.early(self.encoder(x)))
        for head in self.heads.values():
            x = head(x)
        return Probe("tan")(x)


model, x = Model(), torch.ones(1, 2, 4)
model.early(x)  # before its model is called
model(x)
model.heads["late"] = Probe("exp")
model(x)
torch.xlogy(x, 2.0)
torch.xlogy(x, x, out=x)
