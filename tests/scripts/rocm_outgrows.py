"""Without torch, launches stand-in kernels inside ranges until recording stops, and then some more.
With `once`, it launches only one."""

import ctypes
import sys
import time

from _optrace import agent, scopes

hip = ctypes.CDLL(None)
scopes.ensure_python_tier()
scopes.push("outer", 1, "x", 1)
deadline = time.monotonic() + 60
while agent.recording[0] and time.monotonic() < deadline:
    scopes.push("inner", 1, "x", 1)
    hip.fake_hip_launch(b"early", ctypes.c_uint64(1000))
    scopes.pop()
    if "once" in sys.argv:
        break
for _ in range(0 if "once" in sys.argv else 1000):
    hip.fake_hip_launch(b"late", ctypes.c_uint64(1000))
scopes.pop()
