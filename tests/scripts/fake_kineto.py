"""Runs torch's own Kineto on the stand-in CUPTI, which is preloaded, and prints its kernels."""

import torch
from fake_driver import driver
from torch.profiler import ProfilerActivity, record_function


def launch(name, count):
    with record_function(name):
        for _ in range(count):
            driver.fake_launch(name.encode(), 0)


def session(name, *activities):
    """The public profiler would wait for a real GPU."""
    config = torch.autograd.profiler.profile(use_kineto=True).config()
    torch.autograd._prepare_profiler(config, set(activities))
    torch.autograd._enable_profiler(config, set(activities))
    launch(name, 3)
    events = torch.autograd._disable_profiler().events()
    print([event.name() for event in events if event.device_type().name == "CUDA"])


launch("before", 1)
session("cpu", ProfilerActivity.CPU)
torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
for name in ("first", "second"):
    session(name, ProfilerActivity.CPU, ProfilerActivity.CUDA)
    launch("between", 1)
