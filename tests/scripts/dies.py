"""Dies in the first way that the arguments name, and a forked child in each of the others."""

import ctypes
import os
import resource
import signal
import sys
import time

import torch

WAYS = {
    "SIGINT": lambda: os.kill(os.getpid(), signal.SIGINT),
    "SIGTERM": lambda: os.kill(os.getpid(), signal.SIGTERM),
    "SIGSEGV": lambda: ctypes.string_at(0),
    "abort": os.abort,
    "_exit": lambda: os._exit(3),
    "SIGKILL": lambda: os.kill(os.getpid(), signal.SIGKILL),
}


def die(way):
    with torch.profiler.record_function(way):
        for _ in range(100):
            torch.ones(1)
        WAYS[way]()
        time.sleep(60)


resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
signal.signal(signal.SIGINT, signal.default_int_handler)
for way in sys.argv[2:]:
    if os.fork() == 0:
        die(way)
    os.wait()
die(sys.argv[1])
