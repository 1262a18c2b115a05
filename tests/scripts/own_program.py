"""A program for `--program`. It has workers, ranges that cross, and a child that never repeats."""

import multiprocessing
import sys
from pathlib import Path

import torch
from torch.profiler import record_function

counter = Path(sys.argv[1])
counter.write_text(runs := counter.read_text() + "x")


def vary():
    first, second = record_function("first"), record_function("second")
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    ones = torch.ones(3).cos()
    second.__exit__(None, None, None)
    for _ in runs:
        ones.sin()


child = multiprocessing.get_context("fork").Process(target=vary)
child.start()
child.join()

model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
for step, batch in enumerate(torch.utils.data.DataLoader(torch.randn(20, 4), 2, num_workers=2)):
    model(batch).sum().backward()
    if step == 2:
        break
