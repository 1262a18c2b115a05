"""Ranges in asyncio tasks, in contexts and across threads. It needs only torch."""

import asyncio
import contextlib
import contextvars
import sys
import threading
import time

import torch
from expect import under
from torch.profiler import record_function


async def job(name, *around):
    under(*around)
    with record_function(name):
        for _ in range(3):
            under(*around, name)
            await asyncio.sleep(0)
        with record_function("inner"):
            await asyncio.sleep(0)
            under(*around, name, "inner")
    under(*around)


async def jobs(*around):
    await asyncio.gather(*(job(name, *around) for name in "abc"))


async def parent_and_children():
    with record_function("parent"):
        await jobs()
        contextvars.copy_context().run(under, "parent")
        asyncio.get_running_loop().call_soon(under)
        await asyncio.to_thread(under)
        under("parent")


@contextlib.asynccontextmanager
async def managed(name):
    with record_function(name):
        yield


async def cancelled():
    async def wait():
        async with managed("managed"):
            try:
                await asyncio.sleep(60)
            finally:
                under("managed")

    task = asyncio.ensure_future(wait())
    await job("other")
    task.cancel()
    await asyncio.wait([task])
    under()


async def left_open():
    """Each new task is at the address of one that died inside a range."""
    kept = []

    async def leave():
        under()
        kept.append(record_function("left").__enter__())

    for _ in range(20):
        await asyncio.ensure_future(leave())
    for scope in kept:
        scope.__exit__(None, None, None)


async def sharing_a_context():
    context = contextvars.copy_context()
    await asyncio.gather(*(asyncio.create_task(job(name), context=context) for name in "ab"))


async def eager():
    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    await jobs()

    async def child():
        with record_function("child"):
            await asyncio.sleep(0)
            under("creator", "child")
        under()

    with record_function("creator"):
        task = asyncio.create_task(child())
        under("creator")
        await task


async def training(name):
    x = torch.ones(2, requires_grad=True)
    x.register_hook(lambda _: under(name, "torch.Tensor.backward"))
    with record_function(name):
        loss = x.sinh().sum()
        await asyncio.sleep(0)
        loss.backward()


async def trainings():
    await asyncio.gather(training("first"), training("second"))


async def requests():
    async def request():
        with record_function("request"):
            await asyncio.sleep(0)
            under("request")

    await asyncio.gather(*(request() for _ in range(1100)))


def in_thread(function):
    thread = threading.Thread(target=function)
    thread.start()
    thread.join()


def held():
    with record_function("loop"):
        asyncio.run(jobs("loop"))
        under("loop")


def futures():
    future = torch.futures.Future()
    with record_function("outer"):
        with record_function("call") as scope:
            under("outer", "call")
            done = scope._call_end_callbacks_on_future(future)
        under("outer")
    under()
    in_thread(lambda: future.set_result(1))
    done.wait()


def branch(x: torch.Tensor):
    return (x @ x).sin()


def fan(x: torch.Tensor):
    with torch.autograd.profiler.record_function("scripted"):
        x = torch.jit.wait(torch.jit.fork(branch, x))
    return x.tan()


class Fan(torch.nn.Module):
    def forward(self, x):
        return torch.jit.wait(torch.jit.fork(branch, x)).tan()


def forks():
    """Each function ends on a thread of the pool, after its caller has gone on."""
    model, function, x = torch.jit.script(Fan()), torch.jit.script(fan), torch.ones(100, 100)
    for _ in range(100):
        model(x)
        under()
        function(x)
        function(x)
        under()


mains = [jobs, parent_and_children, cancelled, left_open, trainings, requests]
mains += [sharing_a_context] * (sys.version_info >= (3, 11))
mains += [eager] * (sys.version_info >= (3, 12))
for main in mains:
    asyncio.run(main())
held()
in_thread(held)
contextvars.copy_context().run(held)
futures()
forks()
under()
# torch aborts, also with no profiler, if its pool lets go of a tensor while Python exits.
time.sleep(0.3)
