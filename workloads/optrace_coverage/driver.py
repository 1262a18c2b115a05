"""Calls NVIDIA's driver directly, for what must owe nothing to torch or to CUPTI."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import torch

from optrace_coverage import make

GRID, BLOCK, DYNAMIC_SHARED = (2, 3, 4), (32, 2, 3), 512
_SYMBOL = b"_Z12optrace_spinPyy"
# Its first thread spins for so many nanoseconds of the GPU's timer, and stores its first and last
# readings. They pass through shared and local memory, so that the kernel has some of each.
_PTX = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry _Z12optrace_spinPyy(.param .u64 readings, .param .u64 length) {
    .shared .align 8 .b8 common[256];
    .local .align 8 .b8 own[64];
    .reg .pred %go;
    .reg .u32 %place, %part;
    .reg .u64 %first, %last, %until, %slot, %address;
    mov.u64 %first, %globaltimer;
    mov.u32 %place, %tid.x;
    mov.u32 %part, %tid.y; or.b32 %place, %place, %part;
    mov.u32 %part, %tid.z; or.b32 %place, %place, %part;
    mov.u32 %part, %ctaid.x; or.b32 %place, %place, %part;
    mov.u32 %part, %ctaid.y; or.b32 %place, %place, %part;
    mov.u32 %part, %ctaid.z; or.b32 %place, %place, %part;
    setp.ne.u32 %go, %place, 0;
    @%go ret;
    ld.param.u64 %until, [length];
    and.b64 %slot, %until, 56;
    add.u64 %until, %until, %first;
    mov.u64 %address, own; add.u64 %address, %address, %slot;
    st.local.u64 [%address], %first;
    mov.u64 %address, common; add.u64 %address, %address, %slot;
    st.volatile.shared.u64 [%address], %until;
    ld.volatile.shared.u64 %until, [%address];
spin:
    mov.u64 %last, %globaltimer;
    setp.lt.u64 %go, %last, %until;
    @%go bra spin;
    sub.u64 %slot, %until, %first; and.b64 %slot, %slot, 56;
    mov.u64 %address, own; add.u64 %address, %address, %slot;
    ld.local.u64 %first, [%address];
    ld.param.u64 %address, [readings];
    cvta.to.global.u64 %address, %address;
    st.global.u64 [%address], %first;
    st.global.u64 [%address+8], %last;
    ret;
}
"""
# Values of `CUfunction_attribute`.
_SHARED_BYTES, _LOCAL_BYTES = 1, 3


def is_in_use() -> bool:
    return make.device.type == "cuda" and not torch.version.hip


@functools.cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise RuntimeError(f"{function} returned the error {status}")


@functools.cache
def _kernel() -> ctypes.c_void_p:
    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    _call("cuModuleLoadData", ctypes.byref(module), _PTX)
    _call("cuModuleGetFunction", ctypes.byref(kernel), module, _SYMBOL)
    return kernel


def spin_kernel() -> dict[str, Any]:
    """What the driver says of the kernel, and how `spin` launches it."""

    def attribute(which: int) -> int:
        value = ctypes.c_int()
        _call("cuFuncGetAttribute", ctypes.byref(value), which, _kernel())
        return value.value

    launch = {"grid": GRID, "block": BLOCK, "shared": attribute(_SHARED_BYTES) + DYNAMIC_SHARED}
    return {"symbol": _SYMBOL.decode(), "launch": launch, "scratch": attribute(_LOCAL_BYTES)}


def spin(nanoseconds: int, readings: int, stream: int) -> None:
    """`readings` is the address of two words on the GPU."""
    values = [ctypes.c_uint64(readings), ctypes.c_uint64(nanoseconds)]
    pointers = (ctypes.c_void_p * 2)(*map(ctypes.addressof, values))
    shape = (*GRID, *BLOCK, DYNAMIC_SHARED)
    _call("cuLaunchKernel", _kernel(), *shape, ctypes.c_void_p(stream), pointers, None)


def scribble_on_free_memory(most_of_a_block: int = 1 << 62) -> None:
    """A result that nothing initialises then differs from that of any other run, not by luck."""
    for segment in torch.cuda.memory_snapshot():
        for block in segment["blocks"]:
            if block["state"] == "inactive":
                size = ctypes.c_size_t(min(block["size"], most_of_a_block))
                _call("cuMemsetD8_v2", ctypes.c_uint64(block["address"]), 0x5A, size)
    torch.cuda.synchronize()
