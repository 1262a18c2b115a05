"""Makes a process's start cheap. It is imported before torch."""

from __future__ import annotations

import atexit
import contextlib
import gc
import importlib
import os
from collections.abc import Iterator

# Python's own is 700, at which looking for garbage takes a tenth of a reference's time.
GC_THRESHOLD = 10_000
# An older torch runs operators as dynamo is imported, so all processes must import it at one place.
OLDEST_TO_LOAD_AHEAD = (2, 11)
_VARIABLES = {
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_VEC_ISA_OK": "0",  # or every process spends 15 s on probing the CPU
    "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
}
# Each hashes a whole installation for the keys of Inductor's cache, once in a process.
_HASHES = {
    "torch._inductor.codecache": "torch_key",
    "torch._inductor.runtime.triton_compat": "triton_key",
}

atexit.register(gc.freeze)  # the last collection would take half a second


def set_variables() -> None:
    for name, value in _VARIABLES.items():
        os.environ.setdefault(name, value)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Looking for garbage among torch's modules would take a third of the time. It would also make
    a forked child copy every page that it looks at."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(GC_THRESHOLD)
        gc.enable()


def may_load_ahead() -> bool:
    release = importlib.import_module("torch").__version__.split(".")[:2]
    return tuple(map(int, release)) >= OLDEST_TO_LOAD_AHEAD


def load_compiler(has_gpu: bool) -> None:
    """Does what the first `torch.compile` would, before it looks at a function."""
    if not may_load_ahead():
        return
    with importing():
        importlib.import_module("torch._inductor.compile_fx")
        for module, function in _HASHES.items():
            with contextlib.suppress(Exception):  # they are private, and Triton may be missing
                getattr(importlib.import_module(module), function)()
        if not has_gpu:
            with contextlib.suppress(ImportError):  # it needs setuptools
                importlib.import_module("torch.utils.cpp_extension")


def load_for_children(has_gpu: bool, compiles: bool) -> None:
    """torch.profiler and the optimizers import dynamo."""
    if not may_load_ahead():
        return
    set_variables()
    with importing(), _without_the_driver(has_gpu):
        importlib.import_module("torch._dynamo")
        if compiles:
            load_compiler(has_gpu)


@contextlib.contextmanager
def _without_the_driver(has_gpu: bool) -> Iterator[None]:
    """Some modules ask for a GPU as they are imported, which would start its driver."""
    native = vars(importlib.import_module("torch")._C)
    count = native.get("_cuda_getDeviceCount")
    native["_cuda_getDeviceCount"] = lambda: int(has_gpu)
    try:
        yield
    finally:
        native["_cuda_getDeviceCount"] = count
        if count is None:
            del native["_cuda_getDeviceCount"]
