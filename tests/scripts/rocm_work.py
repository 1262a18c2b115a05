"""Launches the stand-in's kernels among operators, and among ROCTX ranges of its own."""

import ctypes

import torch
from torch.profiler import record_function

hip = ctypes.CDLL(None)
hip.roctxRangeStartA.restype = ctypes.c_uint64


def launch(name, ns=1000):
    hip.fake_hip_launch(name.encode(), ctypes.c_uint64(ns))


launch("before_all")
for size in (1, 2, 3):
    with record_function('same; "text"'):
        launch(f"same_{size}")
        torch.ones(size).neg()
with record_function("outer"):
    hip.roctxRangePushA(b"the program's own")
    launch("in_own_range")
    with record_function("inner"):
        hip.fake_hip_copy(1, ctypes.c_uint64(4096))
        hip.fake_hip_synchronize()
    hip.roctxRangePop()
    launch("after_inner")
with record_function("left"):
    crossing = hip.roctxRangeStartA(b"crossing")
launch("after_left")
hip.roctxRangeStop(ctypes.c_uint64(crossing))
