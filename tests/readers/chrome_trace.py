"""Saves torch.profiler's trace of two training steps, and prints how often each operator ran."""

import collections
import json
import sys
import time

import torch

net = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.ReLU())
x = torch.ones(2, 8)


def wait():
    time.sleep(0.02)


def train():
    with torch.profiler.record_function("a/b:#1@c:1"):
        net(x).sum().backward()


activities = [torch.profiler.ProfilerActivity.CPU]
with torch.profiler.profile(activities=activities, record_shapes=True, with_stack=True) as profile:
    for _ in range(2):
        wait()
        train()
profile.export_chrome_trace(sys.argv[1])
names = (event.name() for event in profile.profiler.kineto_results.events())
operators = (
    name for name in names if name.startswith(("aten::", "autograd::")) or "Backward" in name
)
print(json.dumps(collections.Counter(operators)))
