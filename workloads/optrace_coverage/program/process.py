"""Says who this process is, in every run of a program, and starts what the run's role asks for.

The role is `alone`, `profiled`, or one of the reference's; see `watch.py`.
"""

from __future__ import annotations

import atexit
import importlib.util
import json
import os
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import torch

from optrace_coverage.program import loaders

LOGS = Path(os.environ["OPTRACE_PROGRAM_LOGS"])
ROLE = os.environ["OPTRACE_PROGRAM_ROLE"]
_PARENT = "OPTRACE_PROGRAM_PARENT"


def begin() -> None:
    _introduce(is_forked=False)
    os.register_at_fork(after_in_child=lambda: _introduce(is_forked=True))
    _seed(int(os.environ["OPTRACE_PROGRAM_SEED"]) % 2**31 + (_rank() or 0))
    if ROLE == "alone":
        _notice_profilers()
        _at_the_end(_notice_dynamo)
    elif ROLE != "profiled":
        from optrace_coverage.program import watch

        _at_the_end(watch.Watch(LOGS, ROLE).finish)
    loaders.settle()


def _rank() -> int | None:
    rank = os.environ.get("RANK", "")
    return int(rank) if rank.isdecimal() else None


def _introduce(is_forked: bool) -> None:
    pid = os.getpid()
    status = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
    facts = {
        "pid": pid,
        "parent": int(os.environ.get(_PARENT, 0)),
        "born": int(status[19]),
        "rank": _rank(),
        "is_forked": is_forked,
    }
    os.environ[_PARENT] = str(pid)
    # Whoever reads the folder must never find half a file.
    (LOGS / f"{pid}.part").write_text(json.dumps(facts))
    (LOGS / f"{pid}.part").replace(LOGS / f"{pid}.process")


def _seed(seed: int) -> None:
    """Two runs that agree by chance would make the third look wrong."""
    torch.manual_seed(seed)
    random.seed(seed)
    if importlib.util.find_spec("numpy"):
        importlib.import_module("numpy.random").seed(seed)


def _at_the_end(action: Callable[[], None]) -> None:
    """The children of `multiprocessing` end through `os._exit`."""
    leave = os._exit

    def act_and_leave(status: int) -> NoReturn:
        try:
            action()
        finally:
            leave(status)

    atexit.register(action)
    os._exit = act_and_leave


def _notice_dynamo() -> None:
    if getattr(sys.modules.get("torch._dynamo.convert_frame"), "FRAME_COUNTER", 0):
        (LOGS / "compiles").touch()


def _notice_profilers() -> None:
    if "_optrace" in sys.modules:
        (LOGS / "profiler").write_text("optrace")
    for module, name in [
        (torch.autograd.profiler, "_enable_profiler"),
        (torch.autograd.profiler_legacy, "_enable_profiler_legacy"),
    ]:
        setattr(module, name, _noticing(getattr(module, name)))


def _noticing(enable: Callable[..., None]) -> Callable[..., None]:
    def notice_and_enable(*arguments: Any, **options: Any) -> None:
        frame, name = sys._getframe(1), "torch.profiler"
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("torch."):
            if (owner := frame.f_locals.get("self")) is not None:
                name = f"{type(owner).__module__}.{type(owner).__name__}"
            frame = frame.f_back
        name = name.replace("torch.profiler.profiler.", "torch.profiler.")
        (LOGS / "profiler").write_text(f"{name}, at {frame.f_code.co_filename}:{frame.f_lineno}")
        enable(*arguments, **options)

    return notice_and_enable
