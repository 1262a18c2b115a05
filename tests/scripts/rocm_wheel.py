"""The `__init__.py` of a pretend ROCm torch, with as much as `optrace doctor` asks of it."""

import ctypes
from types import SimpleNamespace

from . import version  # noqa: F401

__version__ = "2.11.0+rocm6.4"
cuda = SimpleNamespace(
    is_available=lambda: True, device_count=lambda: 2, get_device_name=lambda _: "AMD Instinct"
)


def ones(*args, **kwargs):
    ctypes.CDLL(None).fake_hip_fill(4)
