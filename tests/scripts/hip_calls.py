"""Calls ROCTX and the stand-in HIP. Each argument is one step, such as `push=outer`."""

import ctypes
import os
import sys

hip = ctypes.CDLL(None)
steps = {
    "push": lambda text: hip.roctxRangePushA(text.encode()),
    "pop": lambda _: hip.roctxRangePop(),
    "mark": lambda text: hip.roctxMarkA(text.encode()),
    "start": lambda text: hip.roctxRangeStartA(text.encode()),
    "stop": lambda number: hip.roctxRangeStop(ctypes.c_uint64(int(number))),
    "pause": lambda _: hip.roctxProfilerPause(ctypes.c_uint64(0)),
    "resume": lambda _: hip.roctxProfilerResume(ctypes.c_uint64(0)),
    "launch": lambda symbol: hip.fake_hip_launch(symbol.encode(), 1000),
    "copy": lambda kind: hip.fake_hip_copy(int(kind), 64),
    "fill": lambda _: hip.fake_hip_fill(64),
    "fork": lambda _: os.fork() and os.wait(),
    "kill": lambda number: os.kill(os.getpid(), int(number)),
    "_exit": lambda _: os._exit(0),
}
for word in sys.argv[1:]:
    step, _, argument = word.partition("=")
    steps[step](argument)
