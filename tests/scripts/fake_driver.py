"""The stand-in driver, whose path is the first argument, and an operator that launches on it."""

import ctypes
import sys

import torch

driver = ctypes.CDLL(sys.argv[1])
driver.fake_init()
driver.fake_finish_capture.restype = type("Graph", (ctypes.c_void_p,), {})
KERNEL, CHILD, LOOP = 0, 4, 13  # the types of node


def gemm(x):
    driver.fake_launch(b"_Z4gemmPf", 0)
    driver.fake_launch(b"refused", 1)
    driver.fake_copy()
    driver.fake_fill()
    return x


library = torch.library.Library("fake", "DEF")
library.define("gemm(Tensor x) -> Tensor")
library.impl("gemm", gemm, "CPU")


class Net(torch.nn.Module):
    def forward(self, x):
        return torch.ops.fake.gemm(x)
