"""Launches a stand-in kernel, and leaves a child that ends only after optrace."""

import ctypes
import os
import time

import torch

optrace = os.getppid()
ctypes.CDLL(None).fake_hip_launch(b"gemm", ctypes.c_uint64(1000))
reader, writer = os.pipe()
if os.fork() == 0:
    torch.ones(1)
    os.closerange(0, 3)
    os.write(writer, b"x")
    while os.path.exists(f"/proc/{optrace}"):
        time.sleep(0.05)
    os._exit(0)
os.read(reader, 1)
