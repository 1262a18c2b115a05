"""A decoder's training, and its generation with a cache."""

from __future__ import annotations

import torch
from torch import Tensor

from optrace_coverage import make
from scenario_programs.models import decoder
from scenario_programs.models.modes import Mode, compiled, graphed, model, train


@model("training")
def _training(mode: Mode) -> Tensor:
    net = decoder.Decoder()
    optimizer = torch.optim.AdamW(net.parameters(), lr=1e-5, capturable=mode is Mode.GRAPH)
    return train(compiled(net, mode), optimizer, decoder.batch, mode)


@model("generation")
def _generation(mode: Mode) -> Tensor:
    size = decoder.sizes()
    net, slots = decoder.Decoder(size.batch), torch.arange(size.batch, device=make.device)
    decode, prompt = compiled(net, mode), decoder.tokens(size.batch, size.length // 4)
    with torch.no_grad():
        last = net(prompt.to(make.device), slots=slots)[:, -1:].argmax(-1)
        positions = torch.full_like(last, prompt.shape[1])

        def step() -> Tensor:
            logits = decode(last, positions, slots)
            last.copy_(logits.argmax(-1))
            positions.add_(1)
            return logits

        run = graphed(step, mode)
        for _ in range(8):
            logits = run()
    return logits
