"""The CUDA driver, with a context and a stream of torch's."""

import ctypes
from ctypes import byref, c_void_p

import torch

torch.empty(1, device="cuda")
cuda = ctypes.CDLL("libcuda.so.1")
side = torch.cuda.Stream()
stream = c_void_p(side.cuda_stream)


def call(function, *arguments):
    status = getattr(cuda, function)(*arguments)
    assert status == 0, (function, status)


def made(function, *arguments):
    handle = c_void_p()
    call(function, byref(handle), *arguments)
    return handle


class NodeParameters(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("grid_and_block", ctypes.c_uint * 6),
        ("shared_bytes", ctypes.c_uint),
        ("arguments", c_void_p * 2),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )
