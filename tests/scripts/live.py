"""Ranges of many shapes, for the tests of `--emit`. The argument names the function to run."""

import asyncio
import contextlib
import ctypes
import os
import sys
import threading

import torch
from torch import nn
from torch.profiler import record_function


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def nested():
    net = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    for _ in range(2):
        net(torch.ones(2)).sum().backward()
    loss = net(torch.ones(2)).sum()
    with record_function("main"):
        in_thread(loss.backward)
    for name in ["a/b:#c|torch%", "é\n\t;", "x" * 5000, ""]:
        with record_function(name), contextlib.suppress(RuntimeError):
            net(torch.ones(3))
    with record_function("parent"):
        if os.fork() == 0:
            torch.ones(1).sin()
            sys.exit()
        os.wait()
    torch.ones(1).cos()


def crossing():
    outer, inner = record_function("outer"), record_function("inner")
    outer.__enter__()
    inner.__enter__()
    torch.empty(1)
    outer.__exit__(None, None, None)
    torch.empty(2)
    inner.__exit__(None, None, None)
    torch.empty(3)


def handed_over():
    handed = record_function("handed")
    handed.__enter__()
    in_thread(lambda: handed.__exit__(None, None, None))
    torch.empty(1)


def tasks():
    async def job(name):
        with record_function(name):
            await asyncio.sleep(0)
            torch.empty(1)

    async def both():
        await asyncio.gather(job("a"), job("b"))

    with record_function("loop"):
        asyncio.run(both())


def selected():
    """Two threads are in the selection at once, and the first to enter is the first to leave."""
    entered, left = threading.Event(), threading.Event()

    def other():
        with record_function("wanted 2"):
            entered.set()
            left.wait()

    thread = threading.Thread(target=other)
    with record_function("around"):
        with record_function("wanted 1"), record_function("wanted within"):
            thread.start()
            entered.wait()
        left.set()
        thread.join()
        with record_function("wanted 3"):
            pass


def abandoned():
    """A thread ends inside the selection."""
    scope = record_function("wanted 1")
    thread = threading.Thread(target=scope.__enter__)
    thread.start()
    thread.join()
    while os.path.exists(f"/proc/self/task/{thread.native_id}"):
        os.sched_yield()
    scope.__exit__(None, None, None)
    with record_function("wanted 2"):
        pass


def outlasts():
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
    optimizer.step()
    with record_function("wanted"):
        optimizer.step()
        optimizer.step()


def own():
    """A torch for the CPU has no NVTX, so the recorder's ROCTX takes its place."""
    roctx = ctypes.CDLL("librocprofiler-sdk-roctx.so.1")
    torch.cuda.nvtx._nvtx.rangePushA = lambda text: roctx.roctxRangePushA(text.encode())
    torch.cuda.nvtx._nvtx.rangePop = roctx.roctxRangePop
    with torch.cuda.nvtx.range("own"):
        nn.Identity()(1)


def depths():
    """Prints the depth that AMD's library gives a range of the program's own."""
    roctx = ctypes.CDLL("libroctx64.so.4")

    def depth(*_):
        print(roctx.roctxRangePushA(b"own"), roctx.roctxRangePop())

    module = nn.Identity()
    module.register_forward_hook(depth)
    depth()
    module(1)
    with record_function("outer"):
        module(1)
        in_thread(depth)
    depth()


globals()[sys.argv[1]]()
