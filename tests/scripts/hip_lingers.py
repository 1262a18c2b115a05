"""Launches a stand-in kernel, and so does a child, which ends once the named pipe is opened."""

import ctypes
import os
import signal
import sys

launch = ctypes.CDLL(None).fake_hip_launch
launch(b"parents", 1000)
reader, writer = os.pipe()
if os.fork() == 0:
    signal.alarm(120)
    launch(b"childs", 1000)
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    os.write(writer, b"x")
    os.open(sys.argv[1], os.O_WRONLY)
else:
    os.read(reader, 1)
