"""Finds arguments for overloads: `python -m optrace_coverage.find_arguments REQUEST OUTPUT`.

Wrong arguments can kill a process, so every attempt is made in a forked child. A child that dies
is replaced by one that leaves the fatal attempt out. Arguments are found on the CPU first, where
a bad index is an exception and not a device assert, and are then tried on the GPU.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import resource
import signal
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch

from optrace_coverage import make, search
from optrace_coverage.running import WARM_UPS

MOST_CRASHES = 12
SECONDS_PER_ATTEMPT = {"cpu": 10, "cuda": 60}

Result = dict[str, Any]


class Searcher:
    def __init__(self, seed: int, device: str) -> None:
        self._seed = seed
        self._device = device
        self._current = mmap.mmap(-1, 16)  # the attempt under way, shared with the child
        self._fatal: set[bytes] = set()

    def results(self, starts: dict[str, search.Choice | None]) -> Iterator[Result]:
        """One result per name. Heap damage must not spread, so on a CPU each gets its own child."""
        pending = list(starts)
        crashes = 0
        while pending:
            batch = pending[:1] if self._device == "cpu" else list(pending)
            results = self._in_child({name: starts[name] for name in batch})
            yield from results
            del pending[: len(results)]
            crashes = 0 if results else crashes
            if len(results) < len(batch):
                self._fatal.add(self._current[:])
                crashes += 1
                if crashes >= (MOST_CRASHES if self._device == "cpu" else 2):
                    crashes = 0
                    yield _gap(pending.pop(0), "argument_builder_gap", "every guess crashed torch")

    def _in_child(self, starts: dict[str, search.Choice | None]) -> list[Result]:
        reader, writer = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                make.use_device(self._device)
                with os.fdopen(writer, "w") as pipe:
                    for name, start in starts.items():
                        print(json.dumps(self._search(name, start)), file=pipe, flush=True)
            finally:
                os._exit(0)
        os.close(writer)
        with os.fdopen(reader) as pipe:
            results = [json.loads(line) for line in pipe if line.endswith("\n")]
        os.waitpid(child, 0)
        return results

    def _search(self, name: str, start: search.Choice | None) -> Result:
        try:
            overload = search.Overload(name)
            choice = search.find(overload, self._attempt, start)
        except search.NotFoundError as gap:
            return _gap(name, *gap.args)
        except AttributeError as error:
            return _gap(name, "argument_builder_gap", f"torch.ops does not offer it: {error}")
        return {"case": name, "choice": choice, "recipe": overload.recipe(choice)}

    def _attempt(self, overload: search.Overload, choice: search.Choice) -> Any:
        key = hashlib.blake2b(repr((overload.name, choice)).encode(), digest_size=16).digest()
        if key in self._fatal:
            raise RuntimeError("it crashed")
        self._current[:] = key
        signal.alarm(SECONDS_PER_ATTEMPT[self._device])
        # As often as the workload will, and with its values: damage may not show the first time.
        for _ in range(WARM_UPS + 1):
            make.reseed(self._seed, overload.name)
            try:
                result = overload.call(choice)
            finally:
                self._leave_if_gpu_is_dead()
        return result

    def _leave_if_gpu_is_dead(self) -> None:
        if self._device == "cuda":
            try:
                torch.cuda.synchronize()
            except RuntimeError:
                os._exit(1)


def _gap(name: str, category: str, reason: str) -> Result:
    return {"case": name, "skip": {"category": category, "reason": reason}}


def main(request_file: str, output_file: str) -> None:
    with open(request_file) as file:
        request = json.load(file)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    seed, device = request["seed"], request["device"]
    results = Searcher(seed, "cpu").results(dict.fromkeys(request["cases"]))
    if device != "cpu":
        starts = {each["case"]: tuple(each.get("choice", ())) or None for each in results}
        results = Searcher(seed, device).results(starts)
    with open(output_file, "w") as output:
        for result in results:
            print(json.dumps({**result, "done": True}), file=output, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
