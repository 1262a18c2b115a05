"""Calls modules that our hooks cannot look into."""

import torch


class Secretive(dict):
    def items(self):
        raise LookupError("no looking")


for _ in range(2):
    module = torch.nn.Tanh()
    vars(module)["_modules"] = Secretive()
    module(torch.ones(1))
