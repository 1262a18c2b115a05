"""A decoder like Llama: RMS norms, rotary positions, grouped queries and a gated MLP."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from optrace_coverage import make
from scenario_programs.models.modes import sized


@dataclass(frozen=True)
class Sizes:
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    words: int
    batch: int
    length: int

    @property
    def head(self) -> int:
        return self.width // self.heads


def sizes() -> Sizes:
    return sized(Sizes(2, 1024, 2816, 16, 4, 32000, 8, 512), Sizes(1, 32, 64, 4, 2, 96, 4, 16))


def dtype() -> torch.dtype:
    return sized(torch.bfloat16, torch.float32)


def tokens(*shape: int) -> Tensor:
    return torch.randint(sizes().words, shape)


def batch() -> tuple[Tensor, Tensor]:
    """Each token, and the next."""
    text = tokens(sizes().batch, sizes().length + 1)
    return text[:, :-1].contiguous(), text[:, 1:].contiguous()


def _rotate(x: Tensor, angles: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


class Attention(nn.Module):  # type: ignore[misc]
    def __init__(self, size: Sizes, slots: int) -> None:
        super().__init__()
        self.heads, self.head = [size.heads, size.key_heads, size.key_heads], size.head
        self.project = nn.Linear(size.width, sum(self.heads) * size.head, bias=False)
        self.out = nn.Linear(size.width, size.width, bias=False)
        for name in ("keys", "values"):
            cache = torch.zeros(slots, size.length, size.key_heads, size.head)
            self.register_buffer(name, cache if slots else None)

    def forward(self, x: Tensor, positions: Tensor, slots: Tensor | None) -> Tensor:
        query, key, value = self.project(x).unflatten(-1, (-1, self.head)).split(self.heads, dim=2)
        rates = (
            torch.arange(0, self.head, 2, device=x.device) * (-math.log(1e4) / self.head)
        ).exp()
        angles, mask = positions[..., None, None] * rates, None
        query, key = _rotate(query, angles), _rotate(key, angles)
        if slots is not None:
            self.keys[slots[:, None], positions] = key
            self.values[slots[:, None], positions] = value
        if slots is not None and x.shape[1] == 1:
            key, value = self.keys[slots], self.values[slots]
            mask = torch.arange(key.shape[1], device=x.device) <= positions[:, None, :, None]
        shared = (
            it.repeat_interleave(self.heads[0] // self.heads[1], dim=2) for it in (key, value)
        )
        query, key, value = (it.transpose(1, 2) for it in (query, *shared))
        mixed = functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=mask is None
        )
        return self.out(mixed.transpose(1, 2).flatten(2))


class Gated(nn.Module):  # type: ignore[misc]
    def __init__(self, size: Sizes) -> None:
        super().__init__()
        self.up = nn.Linear(size.width, 2 * size.hidden, bias=False)
        self.down = nn.Linear(size.hidden, size.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.up(x).chunk(2, dim=-1)
        return self.down(functional.silu(gate) * value)


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, size: Sizes, slots: int, mlp: nn.Module) -> None:
        super().__init__()
        self.attention_norm, self.attention = nn.RMSNorm(size.width), Attention(size, slots)
        self.mlp_norm, self.mlp = nn.RMSNorm(size.width), mlp

    def forward(self, x: Tensor, positions: Tensor, slots: Tensor | None) -> Tensor:
        x = x + self.attention(self.attention_norm(x), positions, slots)
        return x + self.mlp(self.mlp_norm(x))


class Decoder(nn.Module):  # type: ignore[misc]
    """Its cache of keys and values has `slots` places, each for one sequence."""

    def __init__(self, slots: int = 0, mlp: Callable[[Sizes], nn.Module] = Gated) -> None:
        super().__init__()
        size = sizes()
        with make.device:
            self.embed = nn.Embedding(size.words, size.width)
            self.blocks = nn.ModuleList(Block(size, slots, mlp(size)) for _ in range(size.layers))
            self.norm = nn.RMSNorm(size.width)
            self.head = nn.Linear(size.width, size.words, bias=False)
        self.to(dtype())

    def forward(
        self, text: Tensor, positions: Tensor | None = None, slots: Tensor | None = None
    ) -> Tensor:
        """Without `positions`, the text is the start of its sequences."""
        if positions is None:
            positions = torch.arange(text.shape[1], device=text.device).expand_as(text)
        x = self.embed(text)
        for block in self.blocks:
            x = block(x, positions, slots)
        return self.head(self.norm(x))
