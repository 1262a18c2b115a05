"""Runs loops of several kinds, each in a process of its own, and prints their names and pids."""

import os
import sys
import time

import torch
import torch._dynamo  # optimizers import it, and this is once for all
from torch import nn
from torch.utils.data import DataLoader, Dataset

torch.set_num_threads(1)


def trainable():
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1))
    return model, torch.optim.SGD(model.parameters(), 0.01)


def learn(model):
    model(torch.randn(4, 8)).square().mean().backward()


def stall():
    model, optimizer = trainable()
    for _ in range(6):
        time.sleep(0.1)  # the stall
        learn(model)
        optimizer.step()
        optimizer.zero_grad()


def accumulate():
    model, optimizer = trainable()
    second = torch.optim.Adam(model.parameters())
    for index in range(15):
        learn(model)
        if index % 3 == 2:
            optimizer.step()
            second.step()


def adversaries():
    (maker, maker_optimizer), (critic, critic_optimizer) = trainable(), trainable()
    for _ in range(5):
        learn(critic)
        critic_optimizer.step()
        learn(maker)
        maker_optimizer.step()


def by_hand():
    model, _ = trainable()
    for _ in range(7):
        learn(model)
        for parameter in model.parameters():
            parameter.data -= 0.01 * parameter.grad


def generate():
    model, _ = trainable()
    with torch.no_grad(), torch.profiler.record_function("generate"):
        for _ in range(9):
            model(torch.randn(4, 8)).argmax().item()


class Slow(Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        time.sleep(0.1)
        return nn.Tanh()(torch.randn(8))


def load():
    model, optimizer = trainable()
    for batch in DataLoader(Slow(), num_workers=1):  # the loader
        model(batch).sum().backward()
        optimizer.step()


for loop in [stall, accumulate, adversaries, by_hand, generate, load]:
    if os.fork() == 0:
        print(loop.__name__, os.getpid(), flush=True)
        loop()
        sys.exit()
    os.wait()
