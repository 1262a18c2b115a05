"""Records two blocks on the stand-in driver, into the folders that follow its path.

Before them it builds and warms its model, captures a graph, and runs torch's own Kineto.
"""

import json
import os
import sys

import torch
from fake_driver import Net, driver
from torch.profiler import ProfilerActivity

import optrace


def kineto(name):
    """The public profiler would wait for a real GPU."""
    config = torch.autograd.profiler.profile(use_kineto=True).config()
    activities = {ProfilerActivity.CPU, ProfilerActivity.CUDA}
    torch.autograd._prepare_profiler(config, activities)
    torch.autograd._enable_profiler(config, activities)
    driver.fake_launch(name.encode(), 0)
    events = torch.autograd._disable_profiler().events()
    print([event.name() for event in events if event.device_type().name == "CUDA"])


torch.cuda.is_available = lambda: False  # or dynamo would ask the stand-in for too much
torch.manual_seed(0)
# As in Lightning, only the model's children are called.
model = torch.nn.ModuleDict({"body": torch.nn.Sequential(torch.nn.Linear(4, 4)), "gpu": Net()})
optimizer = torch.optim.SGD(model.parameters(), 0.1)
square = torch.compile(lambda x: x * x, backend="eager")


def train(steps):
    for _ in range(steps):
        hidden = model["body"](torch.ones(4))
        model["gpu"](hidden.detach())
        square(hidden).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        driver.fake_replay()
        optrace.step()


driver.fake_begin_capture()
driver.fake_launch(b"captured", 0)
driver.fake_end_capture()
train(20)
kineto("before")
environment = dict(os.environ)
with optrace.profile(sys.argv[2]):
    train(3)
train(1)
kineto("between")
try:
    with optrace.profile(sys.argv[3]) as second:
        train(2)
        kineto("inside")
        raise KeyError("the program's own")
except KeyError as error:
    print(error)
print("tracing:", driver.fake_is_tracing(), environment == dict(os.environ))
kineto("after")
print(json.dumps(model["body"][0].bias.tolist()))
if second.failure is None:
    assert len(second.load().steps) == 2
