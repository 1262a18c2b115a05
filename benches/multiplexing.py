"""Holds `--iteration-multiplexing` against ncu's replay of every kernel. `optrace` must be on PATH.

    python benches/multiplexing.py [--job llama|small] [--steps 5] [--counters roofline]

It exits with 1 if a sum is more than 5% off, or the run takes a third of the full replay's time.
ncu needs a tenth of a second or more for each kernel, so the full replay of `llama` takes long.
"""

from __future__ import annotations

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

WIDTH, HEADS, WORDS, TOKENS, BLOCKS = 1024, 16, 8192, (4, 512), 3


def small() -> Callable[[], object]:
    """A step of a GPT with three blocks."""
    import torch
    from torch import nn
    from torch.nn import functional

    def linear(inputs: int, outputs: int) -> Any:
        return nn.Linear(inputs, outputs, bias=False)

    class Block(nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.project = nn.Sequential(nn.LayerNorm(WIDTH), linear(WIDTH, 3 * WIDTH))
            self.mix = linear(WIDTH, WIDTH)
            wide = [linear(WIDTH, 4 * WIDTH), nn.GELU(), linear(4 * WIDTH, WIDTH)]
            self.feed = nn.Sequential(nn.LayerNorm(WIDTH), *wide)

        def forward(self, x: Any) -> Any:
            heads = self.project(x).unflatten(2, (3 * HEADS, -1)).transpose(1, 2).chunk(3, 1)
            seen = functional.scaled_dot_product_attention(*heads, is_causal=True)
            x = x + self.mix(seen.transpose(1, 2).flatten(2))
            return x + self.feed(x)

    blocks = [Block() for _ in range(BLOCKS)]
    model = nn.Sequential(nn.Embedding(WORDS, WIDTH), *blocks, linear(WIDTH, WORDS))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, tokens = model.bfloat16().to(device), torch.randint(WORDS, TOKENS).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step() -> None:
        functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def train(job: str, steps: int) -> None:
    import torch

    import real_jobs

    torch.manual_seed(0)
    with torch.device("cuda" if job == "llama" else "cpu"):
        step = real_jobs.training(False) if job == "llama" else small()
    for _ in range(steps):
        step()


def profiled(flags: list[str]) -> tuple[float, Any]:
    """The seconds that the whole command took, and its analysis."""
    with tempfile.TemporaryDirectory() as out:
        program, start = [sys.executable, *sys.argv, "--train"], time.monotonic()
        subprocess.run(["optrace", "profile", "--shapes", *flags, "-o", out, *program], check=True)
        seconds = time.monotonic() - start
        words = ["optrace", "analyze", out, "--format", "json"]
        return seconds, json.loads(subprocess.run(words, check=True, capture_output=True).stdout)


def sums(report: Any) -> dict[str, float]:
    summed = [it["name"] for it in report["counter_details"] if it["method"] == "sum"]
    totals = {name: report["ledger"][name] for name in ("kernels", "kernel_ns")}
    return totals | {name: report["counters"][name] for name in summed}


def agree(estimated: Any, full: Any) -> bool:
    ours, errors = sums(estimated), []
    for name, value in sums(full).items():
        errors.append(abs(ours[name] - value) / max(value, 1))
        print(f"{name:60} {value:16.0f} {ours[name]:16.0f} {errors[-1]:7.2%}")
    return max(errors) <= 0.05


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", choices=["llama", "small"], default="llama")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--counters", default="roofline")
    parser.add_argument("--train", action="store_true", help="only run the job")
    flags = parser.parse_args()
    if flags.train:
        train(flags.job, flags.steps)
        return True
    short, estimated = profiled(["--counters", flags.counters, "--iteration-multiplexing"])
    long, full = profiled(["--counters", flags.counters])
    print(f"{short:.1f} s, where the full replay takes {long:.1f} s: {short / long:.0%}")
    return agree(estimated, full) and 3 * short < long


if __name__ == "__main__":
    sys.exit(not main())
