"""Serves a model from a mapped file, with no backward pass: `memory_serving.py WAY`."""

import contextlib
import os
import sys
import tempfile

import torch
from torch import nn

import optrace

way = sys.argv[1]
WIDTH, BATCH, STEPS = 256, 1024, 13


class Caching(nn.Module):
    cache = None

    def forward(self, x):
        if self.cache is None:
            self.cache = x.new_empty(WIDTH, WIDTH)
        return x


class Picky(nn.Module):
    def forward(self, x):
        return x.new_empty(2**48 if len(x) > BATCH else 0)


def mapped_model():
    model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2)))
    with tempfile.NamedTemporaryFile() as file:
        torch.save(model.state_dict(), file.name)
        model.load_state_dict(torch.load(file.name, mmap=True), assign=True)
    return model.requires_grad_(False)


def serve(model):
    log = []
    for step in range(STEPS):
        result = model(torch.ones(BATCH, WIDTH))
        if step % 4 == 1:
            log.append(result.clone())
        log.extend([])
        optrace.step()


def troubled():
    model = nn.Sequential(Caching(), nn.Tanh(), Picky())
    for size in (8, 2, 1, 1, 1):
        with contextlib.suppress(RuntimeError):
            model(torch.ones(size * BATCH, WIDTH))
        optrace.step()
    if not os.fork():
        torch.ones(10)
        os._exit(0)
    os.wait()


torch.set_num_threads(1)
if way == "script":
    model, answers = mapped_model(), []
    # A census that followed each path through this would take minutes.
    maze = []
    maze += [maze] * 1000
    for step in range(STEPS):
        result = model(torch.ones(BATCH, WIDTH))
        if step % 4 == 1:
            answers.append(result.clone())
elif way == "function":
    serve(mapped_model())
elif way == "block":
    model = mapped_model()
    with optrace.profile("out", memory=True):
        serve(model)
else:
    troubled()
