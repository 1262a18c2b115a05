"""A trace must call itself partial if it has lost something, and only then."""

from __future__ import annotations

import multiprocessing
import os
import signal

import torch
from torch.profiler import record_function

from optrace_coverage import make
from scenario_programs.faults.statement import Ranges, Statement, fault, launches, ones, say


def _job(device: str) -> int:
    x = torch.ones(4, device=device)
    with record_function("job"):
        for _ in range(25):
            x.erf()
    return int(x.sum())


@fault()
def ended_pool() -> Statement:
    """On leaving its block, a pool sends SIGTERM to its idle workers. That loses nothing."""
    context = multiprocessing.get_context("spawn")
    with context.Pool(2, initializer=context.Barrier(2).wait) as pool:
        say(sum(pool.map(_job, [make.device.type] * 8, chunksize=1)))
    ones().exp()
    ranges = [Ranges("job", 8), launches("job / aten::erf", 200), launches("aten::exp", 1)]
    return Statement(ranges, output=["32"])


@fault()
def killed_child() -> Statement:
    """A child is killed inside a range. What it had finished is kept."""
    x = torch.ones(4)
    if (child := os.fork()) == 0:
        with record_function("doomed"):
            for _ in range(40):
                x.erf()
            signal.raise_signal(signal.SIGKILL)
    say(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    ones().exp()
    ranges = [
        Ranges("doomed", 1, unfinished=1),
        Ranges("doomed / aten::erf", 40),
        launches("aten::exp", 1),
    ]
    return Statement(ranges, output=["-9"], partial=True)


@fault()
def hidden_operators() -> Statement:
    """The program turns off the callbacks through which torch tells of its operators."""
    x = torch.ones(4)
    ones().erf()
    torch.autograd._enable_record_function(False)
    x.erf()
    torch.autograd._enable_record_function(True)
    ones().exp()
    return Statement([launches("aten::erf", 1), launches("aten::exp", 1)], partial=True)


@fault()
def size_limit() -> Statement:
    """The trace reaches its limit. It keeps its beginning, and the program goes on."""
    x, one = torch.zeros(4), torch.ones(4)
    ones().erf()
    for _ in range(200_000):
        x.add_(one)
    # No store can pack these into the limit.
    for _ in range(20_000):
        with record_function(os.urandom(500).hex()):
            pass
    say(int(x[0]))
    return Statement(
        [launches("aten::erf", 1)],
        output=["200000"],
        partial=True,
        flags=["--max-size", "8MB"],
        most_bytes=8_000_000,
    )
