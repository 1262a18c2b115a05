"""Launches two of the stand-in's kernels, without PyTorch."""

import ctypes

for ns in (1000, 3000):
    ctypes.CDLL(None).fake_hip_launch(b"_Z4gemmPf", ctypes.c_uint64(ns))
