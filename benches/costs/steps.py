"""The workloads. Each step of one runs the same operators and kernels as every other."""

from __future__ import annotations

import functools
from collections.abc import Callable

import torch
from torch import nn

import real_jobs

Step = Callable[[], object]
CONTEXT = 128
HEADS = 4


def tiny_operator(device: str) -> Step:
    # With a Python number, `add_` would call more operators to convert it.
    return functools.partial(torch.zeros(8, device=device).add_, torch.ones(8, device=device))


def transformer_step(device: str, layers: int, width: int, length: int, waits: bool) -> Step:
    with torch.device(device):
        layer = nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
        model = nn.TransformerEncoder(layer, layers)
        batch = torch.randn(8, length, width)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        if waits:
            torch.cuda.synchronize()

    return step


def training_step(device: str) -> Step:
    """Launch-bound. On a CPU the model is shrunk until dispatch dominates."""
    width, length = (256, 64) if device == "cuda" else (8, 2)
    return transformer_step(device, 6, width, length, waits=device == "cuda")


class Block(nn.Module):  # type: ignore[misc]
    """A decoder layer for one token, with a cache of fixed size."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.keys, self.values = torch.zeros(2, HEADS, CONTEXT, width // HEADS)

    def forward(self, x: torch.Tensor, position: torch.Tensor, ahead: torch.Tensor) -> torch.Tensor:
        normal = self.norm(x)
        self.keys.index_copy_(1, position, self.key(normal).view(HEADS, 1, -1))
        self.values.index_copy_(1, position, self.value(normal).view(HEADS, 1, -1))
        scores = self.query(normal).view(HEADS, 1, -1) @ self.keys.transpose(1, 2)
        weights = scores.masked_fill_(ahead, -torch.inf).softmax(-1)
        x = x + self.out((weights @ self.values).view(1, -1))
        return x + self.mlp(self.mlp_norm(x))


class Decoder(nn.Module):  # type: ignore[misc]
    """Each call replaces `token` with the next one."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embedding, self.head = nn.Embedding(512, width), nn.Linear(width, 512)
        self.blocks = nn.ModuleList(Block(width) for _ in range(12))
        self.token, self.position = (torch.zeros(1, dtype=torch.long) for _ in range(2))
        self.places = torch.arange(CONTEXT)
        self.requires_grad_(False)

    def forward(self) -> None:
        x, ahead = self.embedding(self.token), self.places > self.position
        for block in self.blocks:
            x = block(x, self.position, ahead)
        torch.argmax(self.head(x), dim=-1, out=self.token)
        self.position.add_(1).remainder_(CONTEXT)


def decoding_step(device: str, as_graph: bool = False) -> Step:
    with torch.device(device):
        model = Decoder(256 if device == "cuda" else 16)
    advance = captured(model) if as_graph else model

    def step() -> object:
        advance()
        return model.token.item()

    return step


def captured(call: Step) -> Step:
    """The caller must keep the tensors that `call` uses alive."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call()  # libraries cannot start during a capture
    with torch.cuda.graph(graph, stream=stream):
        call()
    replay: Step = graph.replay
    return replay


def real_job(job: real_jobs.Job, device: str) -> Step:
    with torch.device(device):
        return job(False)


BUILDERS: dict[str, Callable[[str], Step]] = {
    "cpu-operator": lambda _: tiny_operator("cpu"),
    "operator": tiny_operator,
    "training": training_step,
    "decoding": decoding_step,
    "gpu-bound": lambda device: transformer_step(device, 3, 1024, 512, waits=False),
    "graph": lambda device: decoding_step(device, as_graph=True),
    "llama-training": functools.partial(real_job, real_jobs.training),
    "llama-generating": functools.partial(real_job, real_jobs.generating),
}


def build(name: str, device: str) -> Step:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    return BUILDERS[name](device)
