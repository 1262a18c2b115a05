"""Launches two of the stand-in's kernels, without PyTorch, and then a `graph` if asked."""

import ctypes
import sys

for ns in (1000, 3000):
    ctypes.CDLL(None).fake_hip_launch(b"_Z4gemmPf", ctypes.c_uint64(ns))
if "graph" in sys.argv:
    ctypes.CDLL(None).fake_hip_graph_launch(b"_Z4gemmPf")
