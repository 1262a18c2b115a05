"""Finalizes CUPTI between two kernels. With `unseen`, it does so through an address that it took
before optrace could put its own function there."""

import ctypes
import importlib.util
import sys
from pathlib import Path

packages = Path(importlib.util.find_spec("torch").origin).parents[1]
cupti = ctypes.CDLL(next(packages.glob("nvidia/*/lib/libcupti.so*")))
early = [cupti["cuptiActivityFlushAll"], cupti["cuptiFinalize"]]

import torch  # noqa: E402

x = torch.empty(4, device="cuda").neg_()
torch.cuda.synchronize()
flush, finalize = early if sys.argv[1:] else [cupti.cuptiActivityFlushAll, cupti.cuptiFinalize]
flush(1)
assert finalize() == 0
x.neg_()
