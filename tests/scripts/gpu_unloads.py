"""Loads kernels, runs them and unloads them, so that the driver hands out their handles again.

The arguments name the ways to run them. Each runs in a range named `expect <its name> <its shared
bytes>`. The script prints their number.
"""

import ctypes
import itertools
import sys
from ctypes import byref, c_void_p

from real_driver import NodeParameters, call, made, side, stream
from torch.profiler import record_function

PTX = """
.version 7.0
.target sm_70
.address_size 64
.visible .entry NAME() {
  .shared .align 4 .b8 cell[BYTES];
  .reg .b32 value;
  mov.u32 value, 1;
  st.volatile.shared.u32 [cell], value;
  ret;
}
"""
ROUNDS = 8

numbers = itertools.count(1)


class Kernel:
    def __init__(self, way, as_library):
        number = next(numbers)
        self.name, self.shared = f"{way.__name__}_{number}", 16 * number
        ptx = PTX.replace("NAME", self.name).replace("BYTES", str(self.shared)).encode()
        self.unloader = "cuLibraryUnload" if as_library else "cuModuleUnload"
        if as_library:
            self.home = made("cuLibraryLoadData", ptx, None, None, 0, None, None, 0)
            self.handle = made("cuLibraryGetKernel", self.home, self.name.encode())
        else:
            self.home = made("cuModuleLoadData", ptx)
            self.handle = made("cuModuleGetFunction", self.home, self.name.encode())

    def launch(self):
        call("cuLaunchKernel", self.handle, 1, 1, 1, 1, 1, 1, 0, stream, None, None)

    def capture(self):
        call("cuStreamBeginCapture_v2", stream, 0)
        self.launch()
        graph = c_void_p()
        call("cuStreamEndCapture", stream, byref(graph))
        return graph

    def unload(self):
        call(self.unloader, self.home)


def replay(runnable, *graphs):
    call("cuGraphLaunch", runnable, stream)
    side.synchronize()
    call("cuGraphExecDestroy", runnable)
    for graph in graphs:
        call("cuGraphDestroy", graph)


def launched(kernel):
    kernel.launch()
    side.synchronize()


def replayed(kernel):
    graph = kernel.capture()
    replay(made("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0)), graph)


def added(kernel):
    """It gets into a graph without a launch."""
    handle = {"kernel" if kernel.unloader == "cuLibraryUnload" else "function": kernel.handle}
    parameters = NodeParameters(grid_and_block=(1,) * 6, **handle)
    graph = made("cuGraphCreate", 0)
    made("cuGraphAddKernelNode_v2", graph, None, ctypes.c_size_t(0), byref(parameters))
    replay(made("cuGraphInstantiateWithFlags", graph, ctypes.c_uint64(0)), graph)


def swapped_in(kernel):
    """It takes the place of the kernel that a graph had captured."""
    other = Kernel(swapped_in, as_library=False)
    first, second = other.capture(), kernel.capture()
    runnable = made("cuGraphInstantiateWithFlags", first, ctypes.c_uint64(0))
    call("cuGraphExecUpdate_v2", runnable, second, (c_void_p * 3)())
    replay(runnable, first, second)
    other.unload()


ways = [globals()[name] for name in sys.argv[1:]]
plan = list(itertools.product(ways, [False, True], range(ROUNDS)))
for way, as_library, _ in plan:
    kernel = Kernel(way, as_library)
    with record_function(f"expect {kernel.name} {kernel.shared}"):
        way(kernel)
    kernel.unload()
print(len(plan))
