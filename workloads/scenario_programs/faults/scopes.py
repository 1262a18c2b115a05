"""Work must go to the code that did it: across tasks and threads, and however long the run."""

from __future__ import annotations

import asyncio
import sys
import threading
import time
from collections.abc import Callable, Coroutine

import torch
from torch import Tensor
from torch.profiler import record_function

from scenario_programs.faults.statement import (
    ANYWHERE,
    Ranges,
    Statement,
    fault,
    launches,
    ones,
    say,
)


def _together(jobs: list[Coroutine[None, None, None]]) -> None:
    async def gather() -> None:
        await asyncio.gather(*jobs)

    asyncio.run(gather())


@fault()
def tasks() -> Statement:
    """Two tasks take turns on one thread, each inside its own range."""
    x = ones()

    async def stream(name: str, operator: Callable[[Tensor], Tensor], turns: int) -> None:
        with record_function(name):
            for _ in range(turns):
                operator(x)
                await asyncio.sleep(0)

    with record_function("loop"):
        _together([stream("short", torch.erf, 7), stream("long", torch.exp, 12)])
    x.erf()
    return Statement(
        [
            Ranges("loop / short", 1),
            Ranges("loop / long", 1),
            launches("loop / short / aten::erf", 7),
            launches("loop / long / aten::exp", 12),
            launches("aten::erf", 1),
        ]
    )


@fault()
def many_tasks() -> Statement:
    """All requests have begun before the first goes on."""
    x, count = ones(), 2000

    async def handle() -> None:
        with record_function("handle"):
            await asyncio.sleep(0)
            x.erf()

    _together([handle() for _ in range(count)])
    ranges = [Ranges("handle", count), launches("handle / aten::erf", count)]
    return Statement(ranges, most_bytes=10_000_000)


@fault()
def crossing_ranges() -> Statement:
    """One range ends before the one inside it, and another ends with a future elsewhere."""
    x = ones()
    early, late = record_function("early").__enter__(), record_function("late").__enter__()
    x.erf()
    early.__exit__(None, None, None)
    x.exp()
    late.__exit__(None, None, None)

    reply = torch.futures.Future()
    with record_function("send") as send:
        x.erf()
        ended = send._call_end_callbacks_on_future(reply)
    x.exp()
    replier = threading.Thread(target=reply.set_result, args=[None])
    replier.start()
    replier.join()
    ended.wait()
    x.exp()
    return Statement(
        [
            launches("early / late / aten::erf", 1),
            launches("late / aten::exp", 1),
            launches("send / aten::erf", 1),
            launches("aten::exp", 2),
        ]
    )


def _square(x: Tensor) -> Tensor:
    return x @ x


def _fan_out(x: Tensor) -> Tensor:
    return torch.jit.wait(torch.jit.fork(_square, x)) + 1


@fault()
def forked_script() -> Statement:
    """A TorchScript function that has to wait ends on another thread than it began on."""
    scripted, matrix, x, count = torch.jit.script(_fan_out), torch.ones(128, 128), ones(), 1000
    for _ in range(count):
        result = scripted(matrix)
        x.erf()
    say(result[0, 0].item())
    # torch aborts, also with no profiler, if its pool lets go of a tensor while Python exits.
    time.sleep(0.3)
    return Statement([launches("aten::erf", count)], output=["129.0"])


@fault()
def unclosed_ranges() -> Statement:
    """Each turn opens a range and leaves it open, so the paths grow without end."""
    x, count, opened = ones(), 3000, []
    for _ in range(count):
        opened.append(record_function("turn").__enter__())
        x.erf()
    for turn in reversed(opened):
        turn.__exit__(None, None, None)
    x.exp()
    ranges = [
        Ranges(f"{ANYWHERE} / turn", count),
        launches(f"{ANYWHERE} / turn / aten::erf", count),
    ]
    return Statement([*ranges, launches("aten::exp", 1)], most_bytes=count * 20_000)


@fault()
def long_backward() -> Statement:
    """Every node of one very long backward pass has its forward operator's path."""
    leaf, count = ones().requires_grad_(), 150_000
    x = leaf
    with record_function("chain"):
        for _ in range(count):
            x = x.neg()
    x.sum().backward()
    say(leaf.grad.tolist())
    engine = "torch.Tensor.backward / autograd::engine::evaluate_function: NegBackward0"
    node = f"{engine} / chain / aten::neg / NegBackward0"
    ranges = [
        launches("chain / aten::neg", count),
        Ranges(node, count),
        launches(f"{node} / aten::neg", count),
    ]
    return Statement(ranges, output=[str([1.0] * 4)])


@fault()
def long_run() -> Statement:
    """Five million operators. Half of them launch a kernel on a GPU."""
    x, on_host, steps, turns = ones().zero_(), torch.zeros(4), 2500, 1000
    step, step_on_host = ones(), torch.ones(4)
    for _ in range(steps):
        with record_function("step"):
            for _ in range(turns):
                x.add_(step)
                on_host.sub_(step_on_host)
    count = steps * turns
    say(int(x[0]), int(on_host[0]))
    ranges = [
        Ranges("step", steps),
        launches("step / aten::add_", count),
        Ranges("step / aten::sub_", count, kernels=0),
    ]
    return Statement(ranges, output=[f"{count} {-count}"])


def _next_line() -> str:
    return f"scopes.py:{sys._getframe(1).f_lineno + 1}"


@fault()
def pauses() -> Statement:
    """Generated code can lack a table of lines. A pause inside it belongs to its caller's line,
    whether or not the profiler sampled that pause."""
    x = ones()

    def pause_before(operator: Callable[[Tensor], Tensor]) -> None:
        time.sleep(0.2)
        operator(x)

    pause_before.__code__ = pause_before.__code__.replace(co_linetable=b"")
    ranges = []
    for name in ("erf", "exp", "sin"):
        ranges.append(Ranges(f"aten::{name}", 1, paused_at=_next_line()))
        pause_before(getattr(torch, name))
    return Statement(ranges)
