"""Trains on the stand-in driver until standard input closes, and checks each step's digits.

The second argument is a folder that stands for the installed wheel.
"""

import select
import site
import sys

site.addsitedir(sys.argv[2])

import torch
from fake_driver import Net, driver

model = torch.nn.ModuleDict({"linear": torch.nn.Linear(4, 4), "gpu": Net()})


def step():
    model.zero_grad()
    model["linear"](model["gpu"](torch.ones(4))).square().sum().backward()
    return model["linear"].weight.grad.tolist()


first = step()
print("ready", flush=True)
while not select.select([sys.stdin], [], [], 0.01)[0]:
    assert step() == first
print(driver.fake_is_tracing())
