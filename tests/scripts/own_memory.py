"""Looks at this process's own memory for optrace's patches."""

import ctypes
import os

import torch

LIBRARY = ctypes.CDLL(os.path.join(torch.__path__[0], "lib", "libtorch_cpu.so"))


def mapped(name, mode):
    with open("/proc/self/maps") as lines:
        rows = [line.split() for line in lines if name in line]
    return [range(*(int(end, 16) for end in row[0].split("-"))) for row in rows if mode in row[1]]


def points_into(code, start, size):
    words = (ctypes.c_size_t * (size // 8)).from_address(start)
    return any(word in part for word in words for part in code)


def is_restore_redirected():
    """Whether torch has lost its entry for a function of its own that it has called."""
    function = LIBRARY["_ZN2at24set_record_function_tls_ERKNS_17RecordFunctionTLSE"]
    own = [[ctypes.cast(function, ctypes.c_void_p).value]]
    return not any(points_into(own, it.start, len(it)) for it in mapped("/libtorch_cpu.so", "w"))
