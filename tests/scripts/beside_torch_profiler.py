"""Runs the program's own users of CUPTI, and prints what they see. Each kernel runs in a range.

Its output must be the same with and without optrace. Without an argument they are Proton,
torch.profiler and Inductor's timer; `sampling` is Proton's PC sampling.
"""

import json
import sys
import tempfile

import torch
import triton.profiler as proton
from torch._inductor.utils import do_bench_using_profiling
from torch.profiler import ProfilerActivity, profile, record_function

x = torch.empty(1 << 20, device="cuda")
optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])


def work(name, count):
    with record_function(name):
        for _ in range(count):
            x.neg_()


def with_proton(**options):
    with tempfile.TemporaryDirectory() as folder:
        proton.start(f"{folder}/profile", **options)
        with torch.cuda.nvtx.range("marked"):
            work("proton", 4)
        proton.finalize()
        with open(f"{folder}/profile.hatchet") as file:
            (marked,) = json.load(file)[0]["children"]
    return [kernel["metrics"] for kernel in marked["children"]]


def with_torch_profiler():
    torch.cuda._sleep(10**8)  # still running as the session starts, and not part of it
    with profile() as own:
        work("kineto", 5)
        x[:4].cpu()
    launches = [
        (event, kernel)
        for event in own.events()
        for kernel in event.kernels
        if event.name.startswith("aten::") and 0 < kernel.duration < 1000
    ]
    on_gpu = [event for event in own.events() if event.device_type.name == "CUDA"]
    first = min(event.time_range.start for event, _ in launches)
    is_timely = all(-100 < event.time_range.start - first < 5e5 for event in on_gpu)
    print(sorted(event.name for event, _ in launches), len(on_gpu), is_timely)


work("before", 2)
torch.cuda.synchronize()
if sys.argv[1:] == ["sampling"]:
    print([kernel["num_samples"] > 0 for kernel in with_proton(mode="pcsampling")])
else:
    print([(kernel["count"], 4e3 < kernel["time (ns)"] < 4e5) for kernel in with_proton()])
    with profile(activities=[ProfilerActivity.CPU]):
        work("cpu only", 1)
    for _ in range(2):
        with_torch_profiler()
        optimizer.step()
    print(0.001 < do_bench_using_profiling(x.abs_, warmup=1, rep=2) < 0.1)
work("after", 3)
