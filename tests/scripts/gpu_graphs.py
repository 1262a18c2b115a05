"""Builds a graph with a child and a loop through the driver, in the first step. The second queues
two replays, and one more after each change. Each kernel is captured in a range of its own.

With `device`, a kernel launches a graph instead.
"""

import ctypes
import sys
from ctypes import byref, c_size_t, c_uint, c_uint64, c_void_p

import torch
from real_driver import NodeParameters, call, made, side, stream
from torch.profiler import record_function

PTX = """
.version 8.3
.target sm_70
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.extern .func (.param .b32 status) cudaGraphLaunch(.param .b64 graph, .param .b64 stream);
.global .u32 turns;
.visible .entry top() { ret; }
.visible .entry child() { ret; }
.visible .entry other() { ret; }
.visible .entry body(.param .b64 given) {
  .reg .b32 turn;
  .reg .b64 handle;
  .param .b64 first;
  .param .b32 second;
  atom.global.add.u32 turn, [turns], 1;
  not.b32 turn, turn;
  and.b32 turn, turn, 1;
  ld.param.b64 handle, [given];
  st.param.b64 [first], handle;
  st.param.b32 [second], turn;
  call.uni cudaGraphSetConditional, (first, second);
  ret;
}
.visible .entry launcher(.param .b64 given) {
  .reg .b64 graph;
  .param .b64 first;
  .param .b64 tail;
  .param .b32 status;
  ld.param.b64 graph, [given];
  st.param.b64 [first], graph;
  st.param.b64 [tail], 0x0100000000000000;
  call.uni (status), cudaGraphLaunch, (first, tail);
  ret;
}
"""
RELAXED, DEVICE_LAUNCH = 2, 4
module = made("cuModuleLoadData", PTX.encode())


class Loop(ctypes.Structure):
    _fields_ = (
        ("type", c_uint * 4),
        ("handle", c_uint64),
        ("kind_and_count", c_uint * 2),
        ("bodies", ctypes.POINTER(c_void_p)),
        ("context", c_void_p),
        ("rest", c_uint64 * 26),
    )


def kernel(name):
    return made("cuModuleGetFunction", module, name.encode())


def capture(age, name, argument=None, graph=None):
    graph = graph or made("cuGraphCreate", 0)
    arguments = (c_void_p * 1)(argument and ctypes.addressof(argument))
    call("cuStreamBeginCaptureToGraph", stream, graph, None, None, c_size_t(0), RELAXED)
    with record_function(f"{age} {name}"):
        call("cuLaunchKernel", kernel(name), 1, 1, 1, 1, 1, 1, 0, stream, arguments, None)
    call("cuStreamEndCapture", stream, byref(c_void_p()))
    return graph


def build(age):
    graph, top, count = capture(age, "top"), c_void_p(), c_size_t(1)
    call("cuGraphGetNodes", graph, byref(top), byref(count))
    child = made("cuGraphAddChildGraphNode", graph, byref(top), count, capture(age, "child"))
    context = made("cuCtxGetCurrent")
    handle = made("cuGraphConditionalHandleCreate", graph, context, 1, 1)
    loop = Loop((13,), handle.value, (1, 1), None, context)
    made("cuGraphAddNode_v2", graph, byref(child), None, count, byref(loop))
    capture(age, "body", handle, c_void_p(loop.bodies[0]))
    return graph, top, child


def instantiate(graph, flags=0):
    return made("cuGraphInstantiateWithFlags", graph, c_uint64(flags))


def replay(name, executable):
    with record_function(f"{name} replay"):
        call("cuGraphLaunch", executable, stream)


def change_graphs():
    graph, top, child = build("old")
    executable = instantiate(graph)
    torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
    with torch.cuda.stream(side), record_function("delay"):
        torch.cuda._sleep(10**8)  # so that all the replays are queued before the first runs
    replay("first", executable)
    replay("second", executable)
    call("cuGraphExecUpdate_v2", executable, build("renewed")[0], (c_void_p * 3)())
    replay("third", executable)
    call("cuGraphExecChildGraphNodeSetParams", executable, child, capture("last", "child"))
    for name in ("top", "other"):
        parameters = NodeParameters(kernel(name), (2,) * 6)
        call("cuGraphExecKernelNodeSetParams_v2", executable, top, byref(parameters))
        replay("edited", executable)


def launch_from_the_device():
    launched = instantiate(capture("device", "child"), DEVICE_LAUNCH)
    call("cuGraphUpload", launched, stream)
    replay("host", instantiate(capture("host", "launcher", launched)))


launch_from_the_device() if sys.argv[1:] == ["device"] else change_graphs()
side.synchronize()
