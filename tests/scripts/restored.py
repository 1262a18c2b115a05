"""Hands RecordFunction's state to another thread, as autograd does, and prints what came of it."""

import ctypes
import time

import torch
from own_memory import LIBRARY, is_restore_redirected
from torch.profiler import ProfilerActivity, profile

torch.set_num_interop_threads(1)
x = torch.ones(1)
has_thread_callbacks = ctypes.CFUNCTYPE(ctypes.c_bool)(
    ("_ZN2at23hasThreadLocalCallbacksEv", LIBRARY)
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
print(seen, had_callbacks, int(is_restore_redirected()))
# torch aborts, also with no profiler, if its pool lets go of a tensor while Python exits.
time.sleep(0.3)
