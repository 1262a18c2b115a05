"""Two ranges of two optimizer steps each, with stand-in kernels inside a range and between."""

import ctypes

import torch
from torch.profiler import record_function

hip = ctypes.CDLL(None)
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
for steps in ((0, 1), (2, 3)):
    with record_function("epoch"):
        for step in steps:
            with record_function("work"):
                hip.fake_hip_launch(b"inside_%d" % step, ctypes.c_uint64(1000))
            hip.fake_hip_launch(b"between_%d" % step, ctypes.c_uint64(1000))
            optimizer.step()
