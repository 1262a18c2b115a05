"""Three optimizer steps, each with a stand-in kernel inside a range and one between ranges."""

import ctypes
import sys

import torch

hip = ctypes.CDLL(None)
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
workers = int("workers" in sys.argv)
for step, _ in enumerate(torch.utils.data.DataLoader(range(3), num_workers=workers)):
    with torch.profiler.record_function("work"):
        hip.fake_hip_launch(b"inside_%d" % step, ctypes.c_uint64(1000))
    hip.fake_hip_launch(b"between_%d" % step, ctypes.c_uint64(1000))
    optimizer.step()
