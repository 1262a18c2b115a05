"""A decoder whose MLPs are mixtures of experts. Each token goes to two of them."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn import functional

from scenario_programs.models import decoder
from scenario_programs.models.modes import Mode, compiled, model, sized, train

_CHOSEN = 2


class Mixture(nn.Module):  # type: ignore[misc]
    """Each expert takes all its tokens, so the shapes depend on the data."""

    def __init__(self, size: decoder.Sizes) -> None:
        super().__init__()
        self.experts = nn.ModuleList(decoder.Gated(size) for _ in range(sized(8, 3)))
        self.router = nn.Linear(size.width, len(self.experts), bias=False)

    def forward(self, x: Tensor) -> Tensor:
        flat = x.flatten(0, 1)
        shares, choices = self.router(flat).softmax(-1).topk(_CHOSEN)
        gates = (functional.one_hot(choices, len(self.experts)) * shares[..., None]).sum(1)
        mixed = torch.zeros_like(flat)
        for expert, gate in zip(self.experts, gates.unbind(1), strict=True):
            rows = self.rows(gate)
            mixed = mixed.index_add(0, rows, expert(flat[rows]) * gate[rows, None])
        return mixed.view_as(x)

    def rows(self, gate: Tensor) -> Tensor:
        return gate.nonzero().flatten()


class CappedMixture(Mixture):
    """Each expert takes a fixed number of tokens, as a compiler or a graph needs."""

    def rows(self, gate: Tensor) -> Tensor:
        return gate.topk(len(gate) * _CHOSEN // len(self.experts)).indices


@model("experts")
def _experts(mode: Mode) -> Tensor:
    net = decoder.Decoder(mlp=Mixture if mode is Mode.EAGER else CappedMixture)
    # The weights stay as they are, or a gradient's last digit could send a token elsewhere.
    optimizer = torch.optim.SGD(net.parameters(), lr=0, momentum=0.9)
    return train(compiled(net, mode), optimizer, decoder.batch, mode)
