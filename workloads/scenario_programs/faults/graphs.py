"""Graphs that are built and changed through the driver. Their work stays with its capture."""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import time
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any

import torch
from torch.profiler import record_function

from scenario_programs.faults.statement import Ranges, Statement, fault, ones, say, synchronize

# `again` lets its loop go on, but for every fourth time. `relay` launches a graph from the GPU.
_PTX = b"""
.version 8.3
.target sm_70
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 loop, .param .b32 goes_on);
.extern .func (.param .b32 error) cudaGraphLaunch(.param .b64 graph, .param .b64 stream);
.global .u32 runs;
.visible .entry again(.param .b64 argument) {
    .reg .b32 %left;
    .reg .b64 %loop;
    .param .b64 loop;
    .param .b32 goes_on;
    ld.param.b64 %loop, [argument];
    atom.global.add.u32 %left, [runs], 1;
    add.u32 %left, %left, 1; and.b32 %left, %left, 3;
    st.param.b64 [loop], %loop; st.param.b32 [goes_on], %left;
    call.uni cudaGraphSetConditional, (loop, goes_on);
    ret;
}
.visible .entry relay(.param .b64 argument) {
    .reg .b64 %graph;
    .param .b64 graph;
    .param .b64 stream;
    .param .b32 error;
    ld.param.b64 %graph, [argument];
    st.param.b64 [graph], %graph; st.param.b64 [stream], 0x0100000000000000;
    call.uni (error), cudaGraphLaunch, (graph, stream);
    ret;
}
"""
_RELAXED_CAPTURE, _DEVICE_LAUNCH, _CONDITIONAL_NODE, _WHILE = 2, 4, 13, 1


class _Conditional(ctypes.Structure):
    """`CUgraphNodeParams`, for a conditional node."""

    _fields_ = (
        ("node_type", c_uint),
        ("reserved", c_uint * 3),
        ("handle", c_uint64),
        ("kind", c_uint),
        ("size", c_uint),
        ("graphs", ctypes.POINTER(c_void_p)),
        ("context", c_void_p),
        ("padding", c_uint64 * 26),
    )


class _Driver:
    def __init__(self) -> None:
        # No kernel can be loaded during a capture.
        self.x = ones().add_(0).mul_(1).neg_().neg_()
        synchronize()
        self._library, self._side = ctypes.CDLL("libcuda.so.1"), torch.cuda.Stream()
        self.stream = c_void_p(self._side.cuda_stream)

    def call(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._library, function)(*arguments):
            raise RuntimeError(f"{function} returned the error {status}")

    def make(self, function: str, *arguments: Any) -> c_void_p:
        self.call(function, byref(handle := c_void_p()), *arguments)
        return handle

    @contextlib.contextmanager
    def capture(self, name: str, into: c_void_p | None = None) -> Iterator[c_void_p]:
        graph, stream = into or self.make("cuGraphCreate", 0), self.stream
        with torch.cuda.stream(self._side):
            no_nodes = (None, None, c_size_t(0))
            self.call("cuStreamBeginCaptureToGraph", stream, graph, *no_nodes, _RELAXED_CAPTURE)
            with record_function(name):
                yield graph
            self.call("cuStreamEndCapture", stream, byref(c_void_p()))

    def kernel(self, name: bytes) -> c_void_p:
        return self.make("cuModuleGetFunction", self.make("cuModuleLoadData", _PTX), name)

    def launch(self, kernel: c_void_p, argument: c_void_p) -> None:
        pointers = (c_void_p * 1)(ctypes.addressof(argument))
        self.call("cuLaunchKernel", kernel, *[1] * 6, 0, self.stream, pointers, None)

    def instantiate(self, graph: c_void_p, flags: int = 0) -> c_void_p:
        return self.make("cuGraphInstantiateWithFlags", graph, c_uint64(flags))

    def replay(self, executable: c_void_p, times: int) -> None:
        with record_function("replay"):
            for _ in range(times):
                self.call("cuGraphLaunch", executable, self.stream)
        synchronize()


def _set_up() -> _Driver:
    with record_function("set-up"):
        return _Driver()


def _captured(*kernels: tuple[str, int], replays: int) -> list[Ranges]:
    set_up = {"add_": 1, "mul_": 1, "neg_": 2}
    return [
        *(Ranges(f"set-up / aten::{name}", calls, calls) for name, calls in set_up.items()),
        *(Ranges(path, 1, count) for path, count in kernels),
        Ranges("replay", replays, kernels=0),
    ]


@fault(needs_a_gpu=True)
def changed_graph() -> Statement:
    """An executable graph is updated to another's kernel, and a third graph runs as a child."""
    driver = _set_up()
    with driver.capture("old") as old:
        driver.x.mul_(2)
    with driver.capture("new") as new:
        driver.x.add_(1)
    with driver.capture("child") as child:
        driver.x.neg_()
    executable, parent = driver.instantiate(old), driver.make("cuGraphCreate", 0)
    driver.replay(executable, 2)
    driver.call("cuGraphExecUpdate_v2", executable, new, (c_void_p * 3)())
    driver.replay(executable, 6)
    driver.make("cuGraphAddChildGraphNode", parent, None, c_size_t(0), child)
    driver.replay(driver.instantiate(parent), 3)
    say(int(driver.x[0]))
    kernels = [("old / aten::mul_", 2), ("new / aten::add_", 6), ("child / aten::neg_", 3)]
    return Statement(_captured(*kernels, replays=3), output=["-10"])


@fault(needs_a_gpu=True)
def conditional_graph() -> Statement:
    """A graph is one loop, which takes four turns in each of five replays."""
    driver = _set_up()
    again, graph = driver.kernel(b"again"), driver.make("cuGraphCreate", 0)
    context = driver.make("cuCtxGetCurrent")
    handle = driver.make("cuGraphConditionalHandleCreate", graph, context, 1, 1)
    loop = _Conditional(
        _CONDITIONAL_NODE, handle=handle.value, kind=_WHILE, size=1, context=context
    )
    driver.make("cuGraphAddNode_v2", graph, None, None, c_size_t(0), byref(loop))
    with driver.capture("body", into=c_void_p(loop.graphs[0])):
        driver.x.add_(1)
        driver.launch(again, handle)
    driver.replay(driver.instantiate(graph), 5)
    say(int(driver.x[0]))
    return Statement(_captured(("body", 20), ("body / aten::add_", 20), replays=1), output=["21"])


@fault(needs_a_gpu=True)
def device_launch() -> Statement:
    """A kernel launches a graph. CUPTI does not report its work, so the trace is partial."""
    driver = _set_up()
    relay = driver.kernel(b"relay")
    with driver.capture("inner") as inner:
        driver.x.add_(1)
    launched = driver.instantiate(inner, _DEVICE_LAUNCH)
    driver.call("cuGraphUpload", launched, driver.stream)
    with driver.capture("outer") as outer:
        driver.launch(relay, launched)
    driver.replay(driver.instantiate(outer), 1)
    say(int(driver.x[0]))
    ranges = [*_captured(("outer", 1), replays=1), Ranges("inner / aten::add_", 1)]
    return Statement(ranges, output=["2"], partial=True)


def _own_bytes() -> int:
    """The memory that is no file's, once a profiler has had time to take the GPU's records."""
    synchronize()
    time.sleep(1)
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared) * mmap.PAGESIZE


@fault(needs_a_gpu=True)
def launches_after_graph() -> Statement:
    """CUPTI can lose 32 bytes at each launch after a replay, in a window and after it."""
    driver, launches = _set_up(), 200_000
    optimizer = torch.optim.SGD([torch.zeros(1)])
    with driver.capture("captured") as graph:
        driver.x.neg_()
    executable = driver.instantiate(graph)
    for _step in range(2):
        sizes = []
        for _ in range(3):
            driver.replay(executable, 1)
            for _ in range(launches):
                driver.x.abs_()
            sizes.append(_own_bytes())
        bytes_each = (sizes[2] - sizes[0]) // (2 * launches)
        say("flat" if bytes_each < 16 else f"{bytes_each} bytes a launch")
        optimizer.step()
    ranges = _captured(("captured / aten::neg_", 3), replays=3)
    ranges.append(Ranges("aten::abs_", 3 * launches, 3 * launches))
    return Statement(ranges, output=["flat", "flat"], flags=["--steps", "1"])
