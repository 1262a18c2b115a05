"""Leaves a child behind, whose pid it prints."""

import os
import time

import torch

reader, writer = os.pipe()
if pid := os.fork():
    os.read(reader, 1)
    print(pid)
else:
    torch.ones(1).sin()
    os.closerange(0, 3)
    os.write(writer, b".")
    time.sleep(120)
