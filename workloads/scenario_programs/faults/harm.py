"""The program must behave as it does alone, and its secrets must stay its own."""

from __future__ import annotations

import ctypes
import inspect
import os
import pickle
import time
import traceback
from pathlib import Path

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, record_function

from optrace_coverage import make
from scenario_programs.faults.statement import (
    Ranges,
    Statement,
    fault,
    launches,
    on_gpu,
    ones,
    say,
    synchronize,
)


@fault()
def own_profiler() -> Statement:
    """torch.profiler, with Python's stacks, gets its operators, modules and kernels."""
    layer, x = nn.Tanh(), ones()
    synchronize()
    gpu = [ProfilerActivity.CUDA] if on_gpu() else []
    with profile(activities=[ProfilerActivity.CPU, *gpu], with_stack=True) as session:
        # It drops GPU work that its clock puts just outside its window.
        time.sleep(0.01)
        for _ in range(3):
            layer(x)
        synchronize()
        time.sleep(0.01)
    layer(x)
    results = session.profiler.kineto_results
    names, pending = [], list(results.experimental_event_tree())
    while pending:
        names.append(pending[-1].name)
        pending += pending.pop().children
    say(names.count("aten::tanh"), "operators")
    say(sum(name.startswith("nn.Module: Tanh") for name in names), "modules")
    say(sum("tanh_kernel" in event.name() for event in results.events()), "kernels")
    return Statement(
        [launches("nn.Module.Tanh.forward / aten::tanh", 4)],
        output=["3 operators", "3 modules", f"{3 if on_gpu() else 0} kernels"],
    )


@fault()
def introspection() -> Statement:
    """Tracebacks, `inspect` and pickle find torch's own functions, and nothing between them."""
    layer, x, files = nn.Tanh(), ones().requires_grad_(), set[str]()

    def look(*_arguments: object) -> None:
        files.update(frame.filename for frame in traceback.extract_stack())

    layer.register_forward_hook(look)
    x.register_hook(look)
    layer(x).sum().backward()
    homes = (os.path.dirname(torch.__file__), str(Path(__file__).parents[2]))
    say("foreign frames:", sorted(it for it in files if not os.path.abspath(it).startswith(homes)))
    for function in (nn.Module.__call__, torch.Tensor.backward, torch.autograd.grad):
        is_itself = pickle.loads(pickle.dumps(function)) is function
        say(os.path.basename(inspect.getfile(function)), is_itself)
    return Statement(
        [launches("nn.Module.Tanh.forward / aten::tanh", 1), Ranges("torch.Tensor.backward", 1)],
        output=["foreign frames: []", "module.py True", "_tensor.py True", "__init__.py True"],
    )


@fault()
def secrets() -> Statement:
    """The command line has a token, and a URL with a password."""
    ones().erf()
    secret = "made0up0for0this0scenario"
    arguments = ["--hub-token", secret, "--store", f"postgres://me:{secret}@localhost/runs"]
    return Statement([launches("aten::erf", 1)], arguments=arguments, secret=secret)


@fault(needs_a_gpu=True)
def inductors_timer() -> Statement:
    """It times a kernel through CUPTI, which serves one tool in a process."""
    from torch._inductor.utils import do_bench_using_profiling

    x = torch.ones(1 << 20, device=make.device)
    say(do_bench_using_profiling(x.erf_, warmup=1, rep=2) > 0)
    x.exp_()
    # How often the timer calls is chance, so its calls go unstated.
    return Statement([launches("aten::exp_", 1)], output=["True"])


@fault(needs_a_gpu=True)
def finalized_cupti() -> Statement:
    """Another library shuts CUPTI down in the middle of the run."""
    x = ones()

    def work(name: str, calls: int) -> Ranges:
        with record_function(name):
            for _ in range(calls):
                x.erf_()
        synchronize()
        return launches(f"{name} / aten::erf_", calls)

    before = work("before", 20)
    mapped = Path("/proc/self/maps").read_text().split()
    cupti = ctypes.CDLL(next(word for word in mapped if "/libcupti.so" in word))
    cupti.cuptiActivityFlushAll(1)
    cupti.cuptiFinalize()
    return Statement([before, work("after", 300)])
