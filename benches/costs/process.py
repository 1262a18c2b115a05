"""Starts workers, talks to them, and stops them outside their turns."""

from __future__ import annotations

import contextlib
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from costs import usage
from costs.plan import OPTRACE, Plan, Side
from costs.report import Report

BENCHES = Path(__file__).resolve().parent.parent
ALL_CORES = sorted(os.sched_getaffinity(0))
# Seconds. A start may have to measure an unknown torch.
PATIENCE, PATIENCE_AT_START = 60, 240
SAMPLE_PERIOD = 0.005


class Process:
    """A worker, and its collector if it has one.

    A failure is reported once and kills it. After that it ignores requests, and answers `None`.
    """

    def __init__(self, side: Side, device: str, plan: Plan, report: Report, module: str) -> None:
        self.side, self.report, self.failed = side, report, False
        self.folder = Path(tempfile.mkdtemp(dir=plan.scratch))
        self.output = self.folder / "out"
        self.on_wait: Callable[[], None] | None = None
        self.unread = b""
        worker = [sys.executable, "-m", module, side.kind, device, str(self.folder)]
        with (self.folder / "log").open("wb") as log:
            self.leader = subprocess.Popen(
                side.command(self.output, *worker),
                cwd=BENCHES,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                # Not a session: should we die, the kernel ends a stopped group that we orphan.
                preexec_fn=os.setpgrp,
            )
        assert self.leader.stdin and self.leader.stdout
        self.requests, self.answers = self.leader.stdin, self.leader.stdout
        self.program = self.leader.pid
        self.collector = self.leader.pid if side.kind == OPTRACE else None

    @property
    def pids(self) -> list[int]:
        return [self.program] if self.collector is None else [self.program, self.collector]

    def send(self, *request: object) -> None:
        if not self.failed:
            with contextlib.suppress(BrokenPipeError):  # `receive` tells
                self.requests.write(json.dumps(request).encode() + b"\n")

    def receive(self, patience: float = PATIENCE) -> Any:
        deadline = time.monotonic() + patience
        while not self.failed and b"\n" not in self.unread:
            if select.select([self.answers], [], [], SAMPLE_PERIOD if self.on_wait else 1)[0]:
                self.unread += (more := self.answers.read(1 << 16))
                if not more:
                    self.fail("ended early")
            elif time.monotonic() > deadline:
                self.fail(f"gave no answer in {patience:.0f} s")
            elif self.on_wait:
                self.on_wait()
        if self.failed:
            return None
        line, _, self.unread = self.unread.partition(b"\n")
        return json.loads(line)

    def ask(self, *request: object) -> Any:
        self.send(*request)
        return self.receive()

    def wait(self, patience: float = PATIENCE) -> None:
        """For the exit, which follows the end of the requests."""
        self.requests.close()
        deadline = time.monotonic() + patience
        while self.leader.poll() is None:
            if time.monotonic() > deadline:
                self.fail(f"did not exit in {patience:.0f} s")
            if self.on_wait:
                self.on_wait()
            time.sleep(SAMPLE_PERIOD)
        if self.leader.returncode != 0:
            self.fail(f"ended with status {self.leader.returncode}")

    def fail(self, what: str) -> None:
        if not self.failed:
            self.failed = True
            self.kill()
            log = (self.folder / "log").read_text(errors="replace").splitlines()[-8:]
            self.report.problem("\n    ".join([f"a process of {self.side.name} {what}", *log]))

    def signal(self, number: int) -> None:
        if self.leader.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.leader.pid, number)

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.leader.wait()

    def pin(self, cores: list[int]) -> None:
        for pid in [] if self.failed else self.pids:
            for thread in Path(f"/proc/{pid}/task").glob("*"):
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(int(thread.name), cores)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Its turn, within `frozen`."""
        self.signal(signal.SIGCONT)
        yield
        self.signal(signal.SIGSTOP)


@contextlib.contextmanager
def started(
    sides: Iterable[Side], device: str, plan: Plan, report: Report, module: str = "costs.worker"
) -> Iterator[list[Process]]:
    """One process for each item. They start side by side."""
    with contextlib.ExitStack() as stack:
        processes = []
        for side in sides:
            processes.append(process := Process(side, device, plan, report, module))
            stack.callback(shutil.rmtree, process.folder, ignore_errors=True)
            stack.callback(process.kill)
            process.send("describe")
        for process in processes:
            if facts := process.receive(PATIENCE_AT_START):
                process.program = facts["pid"]
                if "machine" in facts:
                    report.machine(facts["machine"])
        yield processes


def ask_all(processes: list[Process], *request: object) -> list[Any]:
    for process in processes:
        process.send(*request)
    return [process.receive() for process in processes]


@contextlib.contextmanager
def frozen(processes: list[Process], cores: list[int]) -> Iterator[None]:
    """Inside, all threads of a process and its collector run only in its turns, on `cores`."""
    for process in processes:
        process.signal(signal.SIGSTOP)
        process.pin(cores)
    yield
    for process in processes:
        process.pin(ALL_CORES)
        process.signal(signal.SIGCONT)


def let_collectors_catch_up(processes: list[Process]) -> None:
    collectors = [each.collector for each in processes if each.collector and not each.failed]
    period, deadline = 0.1, time.monotonic() + PATIENCE
    while collectors and time.monotonic() < deadline:
        before = {pid: usage.processor_seconds(pid) for pid in collectors}
        time.sleep(period)
        collectors = [p for p in collectors if usage.processor_seconds(p) - before[p] > period / 7]
