"""Records one block of a program, through the agent and a process of `optrace` that collects."""

from __future__ import annotations

import os
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import _optrace_listener
from optrace import _program
from optrace._program import Error
from optrace._trace import Trace, load


def step() -> None:
    """Marks the end of a step, in a loop that has no optimizer or several.

    `optrace analyze` then splits the trace at these calls, and `--steps` counts them. It does
    nothing unless optrace is recording, so it can stay in the code.
    """


class Profile:
    """One block's recording. Use `profile` to make one."""

    folder: Path
    """Where the trace is."""
    databases: list[Path]
    """The files of this block alone, once it has ended."""
    failure: str | None
    """Why the block has no trace of its own, if it has none."""

    def __init__(self, folder: str | os.PathLike[str], flags: list[str]) -> None:
        self.folder, self.databases = Path(folder).expanduser().absolute(), []
        self.failure = "the block has not ended"
        self._flags = flags
        self._pid = 0
        self._tier: Any = None
        self._collector: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Profile:
        if self._pid:
            raise Error("this profile is recording already")
        self._pid, self.databases, self.failure = os.getpid(), [], "the block has not ended"
        try:
            if "OPTRACE_SPOOL" in os.environ and "_optrace" in sys.modules:
                self._open_window()
            else:
                self._start()
        except BaseException as error:
            said = self._stop_collector().partition("error: ")[2].partition("\n")[0]
            if not isinstance(error, Exception):
                self._pid = 0
                raise
            self._fail(f"the block is not recorded: {said or str(error) or repr(error)}")
        return self

    def __exit__(self, *_: object) -> None:
        """An exception from the block goes on, and the trace holds all that came before it."""
        # A child that was forked in the block leaves it too.
        is_ours, self._pid = self._pid == os.getpid(), 0
        tier, self._tier = self._tier, None
        if not is_ours or tier is None:
            return
        try:
            if self._collector is None:
                tier.hold_window(begins=False)
            else:
                self._finish(tier)
        except Exception as error:
            self._fail(f"the block's trace is not finished: {error!r}")

    def load(self, **filters: Any) -> Trace:
        """Gives this block's trace, whatever else is in the folder; see `optrace.load`."""
        if self.failure is not None:
            raise Error(self.failure)
        return load(*self.databases, **filters)

    def _open_window(self) -> None:
        asked, self.folder = self.folder, Path(os.environ["OPTRACE_SPOOL"]).parent
        self.failure = f"`optrace profile` decides what is recorded, and stores it in {self.folder}"
        tier = import_module("_optrace.late")
        if not tier.hold_window(begins=True):
            self._fail(self.failure)
            return
        self._tier = tier
        if asked.resolve() != self.folder.resolve():
            _say(f"optrace: the block is recorded in {self.folder}, as `optrace profile` asks\n")

    def _start(self) -> None:
        words = ["attach", "--block", f"--output={self.folder}", *self._flags, str(self._pid)]
        self._collector = collector = _program.start(words, is_apart=True)
        assert collector.stdout is not None
        variables = _optrace_listener.read_message(collector.stdout.read)
        tier = _optrace_listener.load_tier(variables["OPTRACE_RUNTIME"])
        tier.join(variables, is_attached=False)
        try:
            self.folder = Path(variables["OPTRACE_SPOOL"]).parent
            tier.begin()
        except BaseException:
            tier.leave()
            raise
        self._tier = tier

    def _finish(self, tier: Any) -> None:
        try:
            tier.leave()
        finally:
            collector, said = self._collector, self._stop_collector()
        _say(said)
        self.failure = None if self.databases else said.removeprefix("optrace: warning: ").strip()
        if collector is not None and collector.returncode != 0:
            self._fail(
                f"optrace's own process has failed. `optrace analyze` recovers {self.folder}"
            )

    def _stop_collector(self) -> str:
        """Waits until the databases are whole, and gives its warnings."""
        collector, self._collector = self._collector, None
        if collector is None:
            return ""
        collector.terminate()
        paths, said = collector.communicate()
        self.databases = [
            Path(os.fsdecode(path)) for path in paths.split(b"\0") if path[:1] == b"/"
        ]
        return said.decode(errors="replace")

    def _fail(self, cause: str) -> None:
        self.failure = cause
        _say(f"optrace: warning: {cause}\n")


def _say(text: str) -> None:
    """This bypasses `warnings`, which the program may have made fatal."""
    try:
        sys.stderr.write(text)
    except (AttributeError, OSError, ValueError):
        return  # the program has closed its standard error


def profile(
    folder: str | os.PathLike[str] = "optrace-out",
    *,
    shapes: bool = False,
    lines: bool = False,
    memory: bool = False,
    max_size: str | None = None,
) -> Profile:
    """Records the block of a `with` statement. The keywords are the flags of `optrace profile`.

    >>> with optrace.profile("out") as recording:
    ...     model(batch).sum().backward()
    >>> recording.load().kernels

    The trace is whole when the block ends. If optrace cannot record, it says why on standard error,
    and the block still runs. Under `optrace profile --standby`, the block opens that run's window.
    """
    flags = ["--shapes"] * shapes + ["--lines"] * lines + ["--memory"] * memory
    return Profile(folder, flags + [f"--max-size={max_size}"] * (max_size is not None))
