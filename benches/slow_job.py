"""Trains a small GPT with one fault planted in it. `slow_steps.py` runs it, and reads its comments.

`slow_job.py LOCK CASE` runs one case with its fault. `slow_job.py LOCK` times every case with its
fault and without. Several can import torch at once, and then take turns by the lock.
"""

import fcntl
import json
import os
import statistics
import sys
import time
from typing import Any

import torch
import torch._dynamo
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from slow_steps import CASES

DEVICE = os.environ.get("DEVICE", "cuda")
ON_GPU = DEVICE == "cuda"
WIDTH, ROWS, LENGTH, WORDS = (256, 256, 1024, 4096) if ON_GPU else (128, 16, 32, 64)
BLOCKS, WARM_UP, STEPS, ROUNDS = 2, 3, 12, 3


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.before_attention, self.before_mlp = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.before_attention(x)).unflatten(2, (3, -1, 128)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(*qkv.unbind(), is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.before_mlp(x))))


class Gpt(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.embed, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        self.decay = nn.Tanh()

    def forward(self, tokens: Tensor, state: Tensor, rounds: int) -> Tensor:
        for _ in range(rounds):
            state = self.decay(state)  # planted: launch_bound
        return self.head(self.blocks(self.embed(tokens) + state))


class Batches(Dataset[Tensor]):  # type: ignore[misc]
    def __init__(self, batch: Tensor, seconds: float) -> None:
        self.batch, self.seconds = batch, seconds

    def __len__(self) -> int:
        return 1000

    def __getitem__(self, index: int) -> Tensor:
        if self.seconds:
            time.sleep(self.seconds)
        return self.batch


class Schedule:
    name = "0"


def scaled(loss: Tensor, schedule: Schedule) -> Tensor:
    return loss * (2 if schedule.name == "boost" else 1)


def when_done() -> float:
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


class Job:
    def __init__(self, case: str) -> None:
        self.case, self.fault, self.count = case, "", 0
        with torch.device(DEVICE):
            self.model = Gpt().to(torch.bfloat16 if ON_GPU else torch.float32)
            self.state = torch.zeros_like(self.model.embed.weight[0].detach())
            shape = (1, LENGTH // 4) if case == "launch_bound" else (ROWS, LENGTH)
            self.batch = torch.randint(WORDS, shape)
        self.optimizer = torch.optim.AdamW(
            self.model.parameters(), 1e-5, fused=True, capturable=ON_GPU
        )
        self.table = torch.ones(32 * ROWS, WORDS) if case == "copy" else None
        self.schedule = Schedule()
        self.scaled = torch.compile(scaled, backend="aot_eager") if case == "compile" else scaled

    def train(self) -> None:
        if self.fault == "host_code":
            time.sleep(0.045)  # planted: host_code
        if self.fault == "copy" and self.table is not None:
            self.table.to(DEVICE)  # planted: copy
        if self.fault == "compile":
            self.schedule.name = str(self.count)
        logits = self.model(self.batch, self.state, 200 * (self.case == "launch_bound"))
        loss = functional.cross_entropy(logits.flatten(0, 1), self.batch.flatten())
        loss = self.scaled(loss, self.schedule)  # planted: compile
        loss.backward()
        if self.case == "host_sync":
            self.log_gradients()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def log_gradients(self) -> None:
        for parameter in self.model.parameters():
            assert parameter.grad is not None
            for statistic in (torch.sum, torch.mean, torch.amax, torch.amin):
                value = statistic(parameter.grad)
                if self.fault == "host_sync":
                    value.item()  # planted: host_sync

    def capture(self) -> Any:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            self.train()
        return graph.replay

    def run(self, has_fault: bool) -> float:
        """Gives the seconds that a step takes."""
        self.fault = self.case if has_fault else ""
        if self.case == "compile":
            torch._dynamo.reset()
        is_graphed = self.case == "launch_bound" and not has_fault and ON_GPU
        step = self.capture() if is_graphed else self.train
        batches = Batches(self.batch, 0.055 * (self.fault == "input"))
        start = 0.0
        for index, _ in enumerate(DataLoader(batches, batch_size=None)):  # planted: input
            self.count += 1
            step()
            if index == WARM_UP - 1:
                start = when_done()
            if index == WARM_UP + STEPS - 1:
                break
        return (when_done() - start) / STEPS


def measure(case: str) -> dict[str, int]:
    job = Job(case)
    rounds = [(job.run(True), job.run(False)) for _ in range(ROUNDS)]
    slow, fixed = (round(statistics.median(side) * 1e9) for side in zip(*rounds, strict=True))
    return {"slow_ns": slow, "fixed_ns": fixed}


def main(lock: str, case: str = "") -> None:
    torch._dynamo.config.recompile_limit = 1000
    fcntl.flock(os.open(lock, os.O_CREAT | os.O_RDWR, 0o600), fcntl.LOCK_EX)
    if case:
        Job(case).run(True)
        return
    for case in CASES:
        print(json.dumps({"case": case, **measure(case)}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
