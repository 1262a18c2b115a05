"""Prints what Python's tools see of the calls that get a marker. optrace must change no line.

With the argument `extras`, the tools are dill, cloudpickle and coverage.
"""

import copy
import cProfile
import gc
import hashlib
import importlib
import inspect
import io
import itertools
import os
import pdb
import pickle
import pstats
import re
import sys
import tempfile
import traceback
import types
import warnings
import weakref

files = set()
sys.settrace(lambda frame, *_: files.add(frame.f_code.co_filename))
import torch  # noqa: E402

sys.settrace(None)
import torch.distributed as dist  # noqa: E402
import torch.distributed._functional_collectives as functional  # noqa: E402
import triton  # noqa: E402


class Twice(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x * 2

    @staticmethod
    def backward(_context, gradient):
        return gradient * 2


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.PReLU()

    def forward(self, x):
        return Twice.apply(self.inner(x) + self.inner.__call__(x))


class Calls(torch.nn.Module):
    def forward(self, action):
        return action()


class Idle(torch.optim.Optimizer):
    def step(self, action=int):
        return action()


def work():
    """The modules and the optimizer's class are new each time, so optrace has to label them."""
    net, x = Net(), torch.ones(1, requires_grad=True)
    net(x).backward()
    torch.autograd.grad(net(x), x)
    type("Fresh", (Idle,), {"step": lambda _: None})([x], {}).step()
    dist.all_reduce(torch.ones(1))
    dist.group.WORLD.barrier().wait()
    torch.cuda.empty_cache()
    sys.modules.pop("colorsys", None)
    importlib.import_module("colorsys")


def show(*things):
    print(re.sub(r"0x[0-9a-f]+", "", " ".join(map(str, things))))


def where(frame):
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"


def tracers():
    def trace(frame, event, argument):
        is_c = event.startswith("c_")
        events.append((event, where(frame), argument.__qualname__ if is_c else ""))
        return trace

    for install in (sys.settrace, sys.setprofile):
        events = []
        install(trace)
        work()
        install(None)
        for event in events:
            show(install.__name__, *event)


def monitoring():
    if not hasattr(sys, "monitoring"):
        return
    api, events, wanted = sys.monitoring, [], 0
    api.use_tool_id(3, "test")
    for name in ("PY_START", "PY_RETURN", "PY_UNWIND", "LINE", "CALL", "RAISE"):
        wanted |= getattr(api.events, name)
        api.register_callback(
            3,
            getattr(api.events, name),
            lambda code, place, *_, name=name: events.append((name, code.co_qualname, place)),
        )
    api.set_events(3, wanted)
    work()
    api.set_events(3, 0)
    for event in events:
        show("monitoring", *event)


def debugger():
    output, commands = io.StringIO(), io.StringIO("step\nwhere\n" * 70 + "continue\n")
    net, x = Net(), torch.ones(1)
    pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False).runcall(lambda: net(x))
    show("pdb", output.getvalue())


def profilers():
    with cProfile.Profile() as profile:
        work()
    for function, (calls, *_) in sorted(pstats.Stats(profile).stats.items(), key=str):
        if "0x" not in function[2]:
            show("cProfile", function, calls)
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, with_stack=True) as profile:
        work()
    pending = profile.profiler.kineto_results.experimental_event_tree()[:1]
    while pending:
        event = pending.pop()
        # torch reads the name of code that has died from freed memory.
        try:
            name = event.name
        except UnicodeDecodeError as error:
            name = error.object.decode(errors="replace")
        name = name.partition(":")[0] if "colorsys" in name else name
        show("torch.profiler", name, len(event.children))
        pending += event.children[::-1]


def stacks():
    def depth():
        try:
            return Calls()(depth) + 1
        except RecursionError:
            return 0

    def look():
        for level in range(1, 9):
            warnings.warn("old", stacklevel=level)
        raise ValueError

    x = torch.ones(1, requires_grad=True)
    x.register_hook(lambda _: Idle([x], {}).step(lambda: Calls()(look)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for fails in (x.backward, lambda: dist.all_reduce(None), dist.group.WORLD.allreduce):
            try:
                fails()
            except Exception:
                show("traceback", traceback.format_exc())
    show("warnings", [(warning.filename, warning.lineno) for warning in caught])
    limit = sys.getrecursionlimit()
    for lower in range(100, 106):
        sys.setrecursionlimit(lower)
        show("depth", depth(), sys.getrecursionlimit())
    sys.setrecursionlimit(limit)


def marked():
    return [
        torch.nn.Module.__call__,
        torch.Tensor.backward,
        torch.autograd.grad,
        torch.autograd.Function.apply,
        Twice.apply,
        torch.optim.SGD.step,
        Idle.step,
        torch.optim.Optimizer._patch_step_function,
        torch.compile,
        torch.compile(where),
        getattr(torch.jit, "script", where),
        torch.cuda.synchronize,
        torch.cuda.Event.__new__,
        torch.cuda.CUDAGraph.replay,
        dist.all_reduce,
        dist.init_process_group,
        dist.ProcessGroup.allreduce,
        functional.all_reduce,
        triton.JITFunction.run,
        triton.compiler.CompiledKernel._init_handles,
    ]


def outcome(tool, thing):
    try:
        result = tool(thing)
    except Exception as error:
        return type(error).__name__
    return hashlib.sha1(result).hexdigest() if isinstance(result, bytes) else result


def inspectors():
    tools = [
        repr,
        dir,
        type,
        inspect.isfunction,
        inspect.signature,
        inspect.getfullargspec,
        inspect.getsourcefile,
        inspect.getdoc,
        inspect.unwrap,
        pickle.dumps,
        lambda it: inspect.getsource(it).encode(),
        lambda it: (it.__code__, it.__defaults__, it.__kwdefaults__, it.__module__),
        lambda it: (list(vars(it)), list(inspect.getclosurevars(it).nonlocals)),
        lambda it: (it.__class__ is types.FunctionType, type(it) in {types.FunctionType}),
        lambda it: (copy.copy(it) is it, copy.deepcopy(it) is it),
        lambda it: pickle.loads(pickle.dumps(it)) == it,
    ]
    for thing in marked():
        for tool in tools:
            show("inspect", thing.__name__, outcome(tool, thing))
    for kind in (Twice, torch.autograd.Function, Idle, torch.nn.Module, dist.ProcessGroup):
        show("vars", [(name, type(value)) for name, value in vars(kind).items()])
    show(list(vars(Net())), list(vars(torch.__loader__)))
    show([type(finder) for finder in sys.meta_path], sorted(files))
    compiled = weakref.ref(torch.compile(lambda: None))
    gc.collect()
    show("freed", compiled())


def save(picklers, things):
    for pickler, thing in itertools.product(picklers, things):
        try:
            saved = pickler.dumps(thing)
        except Exception as error:
            show(pickler.__name__, error)
        else:
            loaded = outcome(pickler.loads, saved)
            show(pickler.__name__, b"_optrace" in saved, loaded is thing, type(loaded))


def extras():
    import cloudpickle
    import coverage
    import dill

    # Once torch.compile has patched the optimizers, dill cannot save them even alone.
    save([dill, cloudpickle], [torch.optim.SGD(Net().parameters()), torch.optim.SGD, Idle])
    save([dill, cloudpickle], [Twice, Net().__call__, *marked()])
    measured = coverage.Coverage(data_file=None, config_file=False, include="*")
    with measured.collect():
        work()
    for file in sorted(measured.get_data().measured_files()):
        show("coverage", file, sorted(measured.get_data().lines(file)))


gc.disable()
with tempfile.TemporaryDirectory() as folder:
    dist.init_process_group("gloo", store=dist.FileStore(f"{folder}/s", 1), rank=0, world_size=1)
    torch.optim.SGD(Net().parameters())
    work()
    standard = (tracers, monitoring, debugger, profilers, stacks, inspectors)
    for section in [extras] if "extras" in sys.argv else standard:
        section()
    dist.destroy_process_group()
sys.setprofile(lambda frame, *_: "_optrace" in frame.f_code.co_filename and show(where(frame)))
