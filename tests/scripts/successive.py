"""Four processes in a row take 150 steps each. Each first has a helper that makes none."""

import os
import sys

import torch
import torch._dynamo  # optimizers import it, and this is once for all
from room import wait_for_room


def work():
    for _ in range(int(sys.argv[1])):
        x.neg()


def train():
    in_a_child(work)
    optimizer = torch.optim.SGD([x])
    for _ in range(150):
        work()
        wait_for_room()
        optimizer.step()


def in_a_child(function):
    if not (child := os.fork()):
        function()
        sys.modules["_optrace.agent"].finish()
        os._exit(0)
    os.waitpid(child, 0)


torch.set_num_threads(1)
x = torch.ones(1)
for _ in range(4):
    in_a_child(train)
