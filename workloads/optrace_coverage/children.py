"""Makes calls that can kill a process, in forked children.

A child that dies is replaced by one that leaves the fatal attempt out.
"""

from __future__ import annotations

import contextlib
import gc
import hashlib
import importlib
import json
import mmap
import os
import resource
import signal
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from optrace_coverage import library, make
from optrace_coverage.search import CRASHED

MOST_CRASHES = {"cpu": 25, "cuda": 4}
SECONDS_PER_ATTEMPT = {"cpu": 10, "cuda": 60}

Result = dict[str, Any]
Work = Callable[[str], Result]


def prepare_parent() -> None:
    gc.freeze()  # or each child would copy every page that a collection looks at
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def load_library(request: dict[str, Any]) -> None:
    if request["namespaces"]:
        library.load(request["imports"], request["folder"])
        # The first call of an operator written in Python would import it, in each child.
        importlib.import_module("torch._dynamo")
        torch.set_num_threads(1)


class Children:
    def __init__(self, device: str, load_library: Callable[[], object]) -> None:
        self._device = device
        self._load_library = load_library
        self._current = mmap.mmap(-1, 16)  # the attempt under way, shared with the child
        self._fatal: set[bytes] = set()

    def results(
        self, names: Iterable[str], work: Work, give_up: Work, apart: bool = False
    ) -> Iterator[Result]:
        """One result per name. `apart` gives each its own child."""
        pending = list(names)
        crashes = 0
        while pending:
            batch = pending[:1] if apart else list(pending)
            done = 0
            for result in self._in_child(batch, work):
                done, crashes = done + 1, 0
                yield result
            del pending[:done]
            if done < len(batch):
                self._fatal.add(self._current[:])
                crashes += 1
                if crashes >= MOST_CRASHES[self._device]:
                    crashes = 0
                    yield give_up(pending.pop(0))

    def _in_child(self, names: list[str], work: Work) -> Iterator[Result]:
        reader, writer = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                make.use_device(self._device)
                self._load_library()
                with os.fdopen(writer, "w") as pipe:
                    for name in names:
                        print(json.dumps(work(name)), file=pipe, flush=True)
            finally:
                os._exit(0)
        os.close(writer)
        with os.fdopen(reader) as pipe:
            yield from (json.loads(line) for line in pipe if line.endswith("\n"))
        os.waitpid(child, 0)

    @contextlib.contextmanager
    def attempt(self, *what: object) -> Iterator[None]:
        """Raises where this attempt has killed an earlier child."""
        key = hashlib.blake2b(repr(what).encode(), digest_size=16).digest()
        if key in self._fatal:
            raise RuntimeError(CRASHED)
        self._current[:] = key
        signal.alarm(SECONDS_PER_ATTEMPT[self._device])
        try:
            yield
        finally:
            self._leave_if_gpu_is_dead()
            signal.alarm(0)

    def _leave_if_gpu_is_dead(self) -> None:
        if self._device == "cuda":
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                os._exit(1)
