"""Closes every file, as a daemon does, and so loses its lock on the spool."""

import os
import time

import torch

x = torch.ones(1)
os.closerange(3, 1024)
time.sleep(0.5)
for _ in range(5000):
    x.neg_()
