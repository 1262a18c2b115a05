"""Watches a whole process of a user's program with torch.profiler.

A forked child goes on with its parent's session, which it cannot end if that follows a GPU. So the
role `cuda` records all but the forked processes, and `cpu` all.
"""

from __future__ import annotations

import contextlib
import functools
import json
import os
import signal
import sys
import threading
import time
import warnings
from pathlib import Path
from typing import Any

import torch

from optrace_coverage import lines, make, reference
from optrace_coverage.program import loaders, modules
from optrace_coverage.running import BEGIN_PREFIX, END_PREFIX

_CASE = "program"
_HARNESS = os.path.dirname(os.path.dirname(__file__)) + os.sep


class Watch:
    def __init__(self, logs: Path, role: str) -> None:
        self._logs, self._role, self._is_due = logs, role, True
        self._shapes = os.environ["OPTRACE_PROGRAM_SHAPES"] == "true"
        self._stack = contextlib.ExitStack()
        make.device = torch.device("cuda" if role == "cuda" else "cpu")
        session = reference.session_of_all_threads(self._shapes)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self._profiler = self._stack.enter_context(session)
        torch.autograd.profiler._set_is_profiler_enabled(False)
        time.sleep(reference.WINDOW_MARGIN_S)
        self._begin()
        os.register_at_fork(after_in_child=self._begin_in_child)
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._terminate)
        if os.environ["OPTRACE_PROGRAM_LINES"] == "true":
            lines.name_of, lines.also_traced = _users_name, modules.CALL
            lines.remark = modules.layer_and_calls if role == "cpu" else modules.layer
            self._stack.enter_context(lines.tracing({}))

    def _begin(self) -> None:
        self._is_finishing = False
        # What a worker forks keeps its parent's record of being one.
        self._inherited = torch.utils.data.get_worker_info()
        self._around = torch._C._profiler._RecordFunctionFast(lines.PREFIX)
        with torch._C._profiler._RecordFunctionFast(BEGIN_PREFIX + _CASE):
            pass
        # Outside any range, the tree of events loses those that start while a kernel runs.
        self._around.__enter__()

    def _begin_in_child(self) -> None:
        self._is_due = self._role != "cuda"
        self._around.__exit__(None, None, None)
        self._begin()

    def _terminate(self, number: int, _frame: object) -> None:
        if not self._is_finishing:
            self.finish()
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def finish(self) -> None:
        if self._is_finishing or not self._is_due:
            return
        self._is_finishing = True
        self._around.__exit__(None, None, None)
        with torch._C._profiler._RecordFunctionFast(END_PREFIX + _CASE):
            pass
        if torch.cuda.is_initialized() and self._role == "cuda":
            torch.cuda.synchronize()
            time.sleep(reference.WINDOW_MARGIN_S)
        self._stack.close()
        self._write(reference.read(self._profiler.profiler.kineto_results, self._shapes))

    def _write(self, report: dict[str, Any]) -> None:
        # A forked child's record starts with its parent's.
        events = report["events"]
        first = max(at for at, it in enumerate(events) if it["name"] == BEGIN_PREFIX + _CASE)
        report |= {"case": _CASE, "done": True, "events": events[first:]}
        if self._role == "cpu" and not self._inherited:
            report["process"] = {
                "worker": "DataLoader" if torch.utils.data.get_worker_info() else ""
            }
        part = self._logs / f"{os.getpid()}.part"
        part.write_text(json.dumps(report, separators=(",", ":")))
        part.replace(part.with_suffix(".events"))


@functools.cache
def _libraries() -> tuple[str, ...]:
    folders = [os.path.dirname(os.__file__), os.path.dirname(sys.executable)]
    for folder in sys.path[1:]:
        with contextlib.suppress(OSError):
            folders += [folder] * any(name.endswith(".dist-info") for name in os.listdir(folder))
    return (*(os.path.join(it, "") for it in folders if it != os.getcwd()), _HARNESS, "<frozen ")


def _users_name(path: str) -> str | None:
    is_a_librarys = path.startswith(_libraries()) or "-packages/" in path
    return None if is_a_librarys and path != loaders.__file__ else os.path.basename(path)
