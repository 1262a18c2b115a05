"""Hands RecordFunction's state to another thread, as autograd does, and prints what came of it."""

import ctypes
import os

import torch
from torch.profiler import ProfilerActivity, profile

torch.set_num_interop_threads(1)
x = torch.ones(1)
library = ctypes.CDLL(os.path.join(torch.__path__[0], "lib", "libtorch_cpu.so"))
has_thread_callbacks = ctypes.CFUNCTYPE(ctypes.c_bool)(
    ("_ZN2at23hasThreadLocalCallbacksEv", library)
)
had_callbacks = []


@torch.jit.ignore
def look_for_callbacks(x):
    had_callbacks.append(has_thread_callbacks())
    return x


def on_another_thread(operator):
    def inner(x):
        return operator(x)

    def outer(x):
        return torch.jit.wait(torch.jit.fork(inner, x))

    torch.jit.script(outer)(x)


def mapped(name, mode):
    with open("/proc/self/maps") as lines:
        rows = [line.split() for line in lines if name in line]
    return [range(*(int(end, 16) for end in row[0].split("-"))) for row in rows if mode in row[1]]


def redirected_entries():
    code = mapped("/liboptrace_agent", "x")
    return sum(
        any(word in part for part in code)
        for span in mapped("/libtorch_cpu.so", "w")
        for word in (ctypes.c_size_t * (len(span) // 8)).from_address(span.start)
    )


with profile(activities=[ProfilerActivity.CPU]) as profiler:
    on_another_thread(torch.sin)
    on_another_thread(look_for_callbacks)
on_another_thread(look_for_callbacks)
on_another_thread(torch.cos)
torch.autograd._enable_record_function(False)
on_another_thread(torch.tan)
torch.autograd._enable_record_function(True)
on_another_thread(torch.exp)
seen = [event.name for event in profiler.events() if event.name.startswith("aten::")]
print(seen, had_callbacks, redirected_entries())
