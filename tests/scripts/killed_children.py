"""Kills forked children at seeded moments, and prints each one's pid and finished operators."""

import mmap
import os
import random
import signal
import sys
import time

import torch

moments = random.Random(7)
finished = memoryview(mmap.mmap(-1, 8)).cast("Q")
x = torch.ones(1)
for _ in range(int(sys.argv[1])):
    finished[0] = 0
    pid = os.fork()
    while pid == 0:
        x.neg_()
        finished[0] += 1
    # Some die while they set up their spool, and the rest among their first few segments.
    goal = int(moments.choice([0, 1, 1, 1]) * moments.expovariate(1 / 1500))
    time.sleep(moments.uniform(0, 0.005))
    while finished[0] < goal:
        time.sleep(0.0002)
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    print(pid, finished[0], flush=True)
