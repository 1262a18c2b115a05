"""A server that prepares a decoding step for each of several batch sizes, and then mixes those
steps with the prefills of new requests."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.profiler import record_function

from optrace_coverage import make
from scenario_programs.models import decoder
from scenario_programs.models.modes import Mode, compiled, graphed, model

_BATCH_SIZES = (1, 2, 4)
_SPARE_SLOT = max(_BATCH_SIZES)
# Each request's prompt in sixteenths of the longest sequence, and the tokens that it asks for.
_REQUESTS = [(3, 6), (7, 4), (2, 7), (5, 3), (8, 2), (4, 5)]


@dataclass
class _Request:
    token: int
    position: int
    slot: int
    left: int


class _Server:
    def __init__(self, mode: Mode) -> None:
        self.running: list[_Request] = []
        self._net = decoder.Decoder(slots=_SPARE_SLOT + 1)
        # A row each of tokens, positions and slots.
        self._inputs = {
            size: torch.tensor([[0], [0], [_SPARE_SLOT]], device=make.device).repeat(1, size)
            for size in _BATCH_SIZES
        }
        self._steps = {size: self._prepare(size, mode) for size in reversed(_BATCH_SIZES)}

    def _prepare(self, size: int, mode: Mode) -> Callable[[], Tensor]:
        net, (text, positions, slots) = compiled(self._net, mode), self._inputs[size]
        return graphed(lambda: net(text[:, None], positions[:, None], slots), mode, f"of {size}")

    def prefill(self, prompt: Tensor, wanted: int) -> None:
        slot = min(set(range(_SPARE_SLOT)) - {request.slot for request in self.running})
        logits = self._net(prompt.to(make.device), slots=torch.tensor([slot], device=make.device))
        self.running.append(_Request(int(logits[0, -1].argmax()), prompt.shape[1], slot, wanted))

    def decode(self) -> Tensor:
        size = min(size for size in _BATCH_SIZES if size >= len(self.running))
        rows = [(request.token, request.position, request.slot) for request in self.running]
        rows += [(0, 0, _SPARE_SLOT)] * (size - len(rows))
        self._inputs[size].copy_(torch.tensor(list(zip(*rows, strict=True))))
        logits = self._steps[size]()
        for request, token in zip(self.running, logits.argmax(-1).flatten().tolist(), strict=False):
            request.token = token
            request.position += 1
            request.left -= 1
        self.running = [request for request in self.running if request.left]
        return logits


@model("server")
def _serve(mode: Mode) -> Tensor:
    with torch.no_grad():
        server, waiting = _Server(mode), list(_REQUESTS)
        while waiting or server.running:
            if waiting and len(server.running) < max(_BATCH_SIZES):
                share, wanted = waiting.pop(0)
                with record_function("prefill"):
                    server.prefill(decoder.tokens(1, share * decoder.sizes().length // 16), wanted)
            with record_function("decode"):
                logits = server.decode()
    return logits
