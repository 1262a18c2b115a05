"""Runs until optrace has freed some of its spool, and kills optrace.

What began before that ends after it: a range, and an autograd graph.
"""

import glob
import os
import signal
import time

import torch

launcher = os.getppid()
first_segments = f"{os.environ['OPTRACE_SPOOL']}/{os.getpid()}-*/*.1"
with torch.profiler.record_function("outer"):
    loss = torch.nn.Sequential(torch.nn.Tanh())(torch.ones(2, requires_grad=True)).sum()
    x, calls = torch.ones(2), 250_000
    for _ in range(calls):
        x.neg_()
    deadline = time.monotonic() + 120
    while glob.glob(first_segments) and time.monotonic() < deadline:
        time.sleep(0.05)
    print("kept" if glob.glob(first_segments) else "freed")
    for _ in range(5000):
        x.neg_()
    time.sleep(0.15)
    os.kill(launcher, signal.SIGKILL)
    loss.backward()
