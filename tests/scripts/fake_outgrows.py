"""Launches on the stand-in driver until recording stops. It prints how many callbacks CUPTI makes
and how many bytes the spool gains from then on."""

import glob
import os
import time

import torch
from fake_driver import Net, driver

from _optrace import agent


def spooled():
    files = glob.glob(f"{glob.escape(os.environ['OPTRACE_SPOOL'])}/*/*")
    return sum(map(os.path.getsize, files))


net, x = Net(), torch.ones(1)
with torch.profiler.record_function("outer"):
    deadline = time.monotonic() + 60
    while agent.recording[0] and time.monotonic() < deadline:
        net(x)
    # Longer than CUPTI keeps its records.
    time.sleep(1.2)
    callbacks, size = driver.fake_callbacks(), spooled()
    for _ in range(20_000):
        net(x)
    print(driver.fake_callbacks() - callbacks, spooled() - size)
