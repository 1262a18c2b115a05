"""Trains a model whose sizes are easy to add up: `memory.py DEVICE ENDING`."""

import gc
import os
import signal
import sys
import weakref

import torch
from torch import nn

device, ending = sys.argv[1:]
WIDTH, BATCH = 256, 1024


class Last(nn.Module):
    fails = False

    def forward(self, x):
        if self.fails and ending == "refused":
            x.new_empty(2**48)  # too much
        if self.fails and ending == "killed":
            last = x.new_empty(3_000_000)
            os.kill(os.getpid(), signal.SIGKILL)
            del last
        return x.sum()


def train(model, optimizer, x, steps):
    history = []
    for step in range(steps):
        passing = torch.ones(1)
        watch = weakref.ref(passing)
        model[-1].fails = step == 6
        model(x).backward()
        optimizer.step()
        optimizer.zero_grad()
        history.append(x[0] * 2)  # the leak
        del passing
        assert watch() is None, "a census has kept a local variable alive"


def main():
    gc.disable()  # no cycle of ours may hold a tensor
    torch.set_num_threads(1)
    with torch.device(device):
        layers = [
            nn.Linear(WIDTH, WIDTH, bias=False),
            nn.Tanh(),
            nn.Linear(WIDTH, WIDTH, bias=False),
        ]
        model = nn.Sequential(*layers, nn.Tanh(), Last())
        x = torch.ones(BATCH, WIDTH)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    if ending == "block":
        import optrace

        train(model, optimizer, x, 1)
        with optrace.profile("without"):
            train(model, optimizer, x, 1)
        with optrace.profile("with", memory=True):
            train(model, optimizer, x, 4)
    else:
        train(model, optimizer, x, 8)


try:
    main()
finally:
    print(torch.cuda.max_memory_allocated() if device == "cuda" else "")
