"""Ranges in greenlets, and in the tasks of uvloop and trio."""

import asyncio
import contextvars
import sys
import threading

import gevent
import greenlet
import torch
import trio
import uvloop
from expect import under
from torch.profiler import record_function


class Quick(torch.nn.Module):
    def forward(self, *around):
        gevent.sleep(0)
        under(*around, "Quick")


class Slow(torch.nn.Module):
    def forward(self, *around):
        gevent.sleep(0.002)
        under(*around, "Slow")
        Quick()(*around, "Slow")


def serve(name, model):
    with record_function(name):
        for _ in range(3):
            model(name)
    under()


def greenlets():
    quick, slow = Quick(), Slow()
    with record_function("main"):
        served = [gevent.spawn(serve, *pair) for pair in [("a", quick), ("b", slow), ("c", slow)]]
        # These have no Python frame as their scopes open.
        direct = [gevent.spawn(model) for model in [slow, quick, slow]]
        gevent.joinall(served + direct, raise_error=True)
        under("main")


def train(name, pause):
    def hook(_):
        gevent.sleep(pause)
        under(name, "torch.Tensor.backward")

    x = torch.ones(2, requires_grad=True)
    x.register_hook(hook)
    with record_function(name):
        x.sinh().sum().backward()
        under(name)


def backward_beside_others():
    """Scopes of other greenlets open and close while one is inside its backward pass."""
    others = [gevent.spawn(Slow()), gevent.spawn_later(0.001, under)]
    gevent.joinall([*others, gevent.spawn(train, "training", 0.02)], raise_error=True)


def left_open():
    """Each new greenlet has the memory of one that died inside a range."""
    kept = []

    def leave():
        under()
        kept.append(record_function("left").__enter__())

    for _ in range(5):
        greenlet.greenlet(leave).switch()
    for scope in kept:
        scope.__exit__(None, None, None)


async def job(name, sleep):
    with record_function(name):
        for _ in range(3):
            await sleep(0)
            under("loop", name)
        # As SQLAlchemy does, to call blocking code from a task.
        helper = greenlet.greenlet(under)
        helper.gr_context = greenlet.getcurrent().gr_context
        helper.switch("loop", name)


async def with_asyncio():
    await asyncio.gather(job("a", asyncio.sleep), job("b", asyncio.sleep))


async def with_trio():
    async with trio.open_nursery() as nursery:
        for name in "ab":
            nursery.start_soon(job, name, trio.sleep)


greenlets()
thread = threading.Thread(target=greenlets)
thread.start()
thread.join()
backward_beside_others()
left_open()
with record_function("loop"):
    uvloop.run(with_asyncio())
    trio.run(with_trio)
under()
assert greenlet.gettrace() is None and sys.getprofile() is None and not contextvars.copy_context()
