"""Forks a child for each of the harness's requests. `harness/run/server.rs` is the other end.

Requests are lines of JSON on standard input. Standard output gets a line as a child starts, and
another as it ends. The server itself runs no operator and no profiler, and leaves the GPU alone.
"""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import select
import signal
import sys
import types
from collections.abc import Callable, Iterator, Sized
from typing import Any

POLL_S = 0.01
# A process has one of these open once it has started a GPU's driver, which no fork can then use.
_DRIVERS = {"/dev/nvidia-uvm", "/dev/kfd", "/dev/dxg"}

Request = dict[str, Any]


def next_child(load: Callable[..., None]) -> Request:
    """Returns only in a child, which has the request's output and variables."""
    events = os.dup(1)
    os.dup2(2, 1)
    children: dict[int, int] = {}
    for request in _requests(children):
        if "load" in request:
            load(**request["load"])
        elif request:
            sys.stdout.flush()
            if not (pid := os.fork()):
                os.close(events)
                return _enter(request)
            children[pid] = request["id"]
            _say(events, request["id"], started=pid)
        for pid in list(children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                _say(events, children.pop(pid), ended=status)
    for pid in children:  # the harness was killed
        os.kill(pid, signal.SIGKILL)
    os._exit(0)


def _requests(children: Sized) -> Iterator[Request]:
    """While there are children to wait for, an empty one comes whenever no other does."""
    unfinished = b""
    while True:
        while not select.select([0], [], [], POLL_S if children else None)[0]:
            yield {}
        if not (more := os.read(0, 1 << 16)):
            return
        *lines, unfinished = (unfinished + more).split(b"\n")
        yield from map(json.loads, lines)


def _say(events: int, child: int, **event: int) -> None:
    """The first newline ends whatever an import has printed."""
    os.write(events, f"\n{json.dumps([child, event])}\n".encode())


def _enter(request: Request) -> Request:
    """Paths and words come as lists of bytes."""
    with open(os.devnull) as nothing, open(bytes(request["output"]), "w") as output:
        for file, number in ((nothing, 0), (output, 1), (output, 2)):
            os.dup2(file.fileno(), number)
    os.environb.update((name.encode(), bytes(value)) for name, value in request["variables"])
    # Two children would agree in draws that nothing seeds, as no two fresh processes do.
    if generator := sys.modules.get("numpy.random"):
        generator.seed()
    return request | {"words": [os.fsdecode(bytes(word)) for word in request["words"]]}


def run(request: Request) -> None:
    """As `python WORDS` would. `runpy` would show among the workload's callers."""
    words = request["words"]
    is_a_module = words[0] == "-m"
    if is_a_module:
        os.chdir(sys.path[0])
    if _has_started_a_driver():
        os.execv(sys.executable, [sys.executable, *words])
    if is_a_module:
        script = os.path.join(sys.path[0], *words[1].split(".")) + ".py"
        sys.argv[:] = [script, *words[2:]]
    else:
        script, sys.argv[:] = words[0], words
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = script
    with open(script, "rb") as file:
        code = compile(file.read(), script, "exec", dont_inherit=True)
    exec(code, vars(main))
    leave(request)


def leave(request: Request) -> None:
    """Returns if Python is to tear itself down."""
    if not request["tears_down"]:
        atexit._run_exitfuncs()
        sys.stdout.flush()
        os._exit(0)


def _has_started_a_driver() -> bool:
    """As a `sitecustomize` may, or an extension that torch loads."""
    files = set()
    for entry in os.scandir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            files.add(os.readlink(entry))
    return not files.isdisjoint(_DRIVERS)
