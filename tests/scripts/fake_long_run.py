"""A long run on the stand-in driver, which replays a graph from its start in every step.

The further arguments are its steps, the operators of each, and what else happens.
"""

import os
import signal
import sys
import time

import torch
from fake_driver import Net, driver
from room import wait_for_room
from torch.profiler import record_function

steps, operators, event = int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
graphed, eager = torch.nn.Sequential(Net(), Net()), Net()
x = torch.ones(1, requires_grad=True)
optimizer = torch.optim.SGD([x])
driver.fake_begin_capture()
graphed(x.detach().view(1))
driver.fake_end_capture()
if event == "block":
    import optrace

    with optrace.profile(), record_function("replay"):
        driver.fake_replay()
for step in range(steps):
    with record_function(f"step {step}"), torch.no_grad():
        with record_function("replay"):
            driver.fake_replay()
        eager(x)
        for _ in range(operators):
            x.neg()
    time.sleep(0.002)
    wait_for_room()
    optimizer.step()
if event == "kill":
    time.sleep(1)
    os.kill(os.getppid(), signal.SIGKILL)
