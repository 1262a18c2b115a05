"""On the stand-in driver: a kernel, the event that the argument names, and another kernel."""

import sys

import torch
from fake_driver import driver

with torch.profiler.record_function("before"):
    driver.fake_launch(b"before", 0)
if sys.argv[2] == "unwatched":
    torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
    driver.fake_decompress()
else:
    driver.fake_shut_down(sys.argv[2] == "failed")
with torch.profiler.record_function("after"):
    driver.fake_launch(b"after", 0)
