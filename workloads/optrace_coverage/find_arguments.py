"""Finds recipes for overloads: `python -m optrace_coverage.find_arguments REQUEST OUTPUT`.

Wrong arguments can kill a process, so every attempt is made in a forked child. A child that dies
is replaced by one that leaves the fatal attempt out. Recipes are found on the CPU first, where
a bad index is an exception and not a device assert, and are then tried on the GPU.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import importlib
import json
import mmap
import multiprocessing
import os
import resource
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from optrace_coverage import families, library, make, search, validity
from optrace_coverage.overload import Overload, Recipe
from optrace_coverage.validity import Variant

SIDES = (4, 5, 6)
DTYPES = ("float32", "float64")
MOST_CRASHES = {"cpu": 25, "cuda": 4}
SECONDS_PER_ATTEMPT = {"cpu": 10, "cuda": 60}

Result = dict[str, Any]
# A recipe as the harness stores it: `inputs`, `call`, `sides` and `dtypes`.
Stored = dict[str, Any]


class Searcher:
    def __init__(self, device: str, load_library: Callable[[], object]) -> None:
        self._device = device
        self._load_library = load_library
        self._current = mmap.mmap(-1, 16)  # the attempt under way, shared with the child
        self._fatal: set[bytes] = set()

    def results(self, hints: dict[str, Stored | None]) -> Iterator[Result]:
        """One result per name. Heap damage must not spread, so on a CPU each gets its own child."""
        pending = list(hints)
        crashes = 0
        while pending:
            batch = pending[:1] if self._device == "cpu" else list(pending)
            done = 0
            for result in self._in_child({name: hints[name] for name in batch}):
                done, crashes = done + 1, 0
                yield result
            del pending[:done]
            if done < len(batch):
                self._fatal.add(self._current[:])
                crashes += 1
                if crashes >= MOST_CRASHES[self._device]:
                    crashes = 0
                    reason = f"with each of the first guesses, {search.CRASHED}"
                    yield _gap(pending.pop(0), "argument_builder_gap", reason)

    def _in_child(self, hints: dict[str, Stored | None]) -> Iterator[Result]:
        reader, writer = os.pipe()
        child = os.fork()
        if child == 0:
            try:
                make.use_device(self._device)
                self._load_library()
                with os.fdopen(writer, "w") as pipe:
                    for name, hint in hints.items():
                        print(json.dumps(self._search(name, hint)), file=pipe, flush=True)
            finally:
                os._exit(0)
        os.close(writer)
        with os.fdopen(reader) as pipe:
            yield from (json.loads(line) for line in pipe if line.endswith("\n"))
        os.waitpid(child, 0)

    def _search(self, name: str, hint: Stored | None) -> Result:
        try:
            overload = Overload(name)
        except AttributeError as error:
            return _gap(name, "argument_builder_gap", f"torch.ops does not offer it: {error}")
        if hint is not None and search.is_for_this_device(overload):
            recipe = Recipe(tuple(hint["inputs"]), hint["call"])
            if self._accepts(overload, recipe, Variant(hint["sides"][0], hint["dtypes"][0])):
                return self._vary(overload, recipe, hint["sides"], hint["dtypes"])
        try:
            recipe = search.find(overload, self)
        except search.NotFoundError as gap:
            return _gap(name, *gap.args)
        return self._vary(overload, recipe, list(SIDES), list(DTYPES))

    def _vary(
        self, overload: Overload, recipe: Recipe, sides: list[int], dtypes: list[str]
    ) -> Result:
        """Keeps the sides and types that are valid in every combination. The first pair is."""

        def accepts(side: int, dtype: str) -> bool:
            return self._accepts(overload, recipe, Variant(side, dtype))

        source = "\n".join(recipe.inputs)
        sides = sides[:1] + [
            side for side in sides[1:] if "SIDE" in source and accepts(side, dtypes[0])
        ]
        dtypes = dtypes[:1] + [
            dtype
            for dtype in dtypes[1:]
            if "REAL" in source and all(accepts(side, dtype) for side in sides)
        ]
        stored = {"inputs": recipe.inputs, "call": recipe.call, "sides": sides, "dtypes": dtypes}
        return {"case": overload.name, "entry": stored}

    def _accepts(self, overload: Overload, recipe: Recipe, variant: Variant) -> bool:
        try:
            with self._attempt(overload.name, recipe, variant):
                validity.check(overload, recipe, variant)
        except Exception:
            return False
        return True

    def check(self, overload: Overload, recipe: Recipe) -> None:
        with self._attempt(overload.name, recipe):
            validity.check(overload, recipe, Variant(SIDES[0], DTYPES[0]))

    def names(self, family: families.Family, overload: Overload) -> set[str]:
        with self._attempt(overload.name, family.__name__):
            return set(family(overload.packet, SIDES[0], getattr(torch, DTYPES[0])))

    @contextlib.contextmanager
    def _attempt(self, *what: object) -> Iterator[None]:
        key = hashlib.blake2b(repr(what).encode(), digest_size=16).digest()
        if key in self._fatal:
            raise RuntimeError(search.CRASHED)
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


def _gap(name: str, category: str, reason: str) -> Result:
    return {"case": name, "entry": {"skip": category, "reason": reason}}


def _load(request: dict[str, Any]) -> None:
    if request["namespaces"]:
        library.load(request["imports"], request["folder"])
        # The first call of an operator written in Python would import it, in each child.
        importlib.import_module("torch._dynamo")
        torch.set_num_threads(1)


def _on_the_cpu(request: dict[str, Any]) -> Iterator[Result]:
    _load(request)
    return Searcher("cpu", lambda: None).results(request["cases"])


def _hints(request: dict[str, Any]) -> dict[str, Stored | None]:
    results = _on_the_cpu(request)
    return {each["case"]: None if "skip" in each["entry"] else each["entry"] for each in results}


def main(request_file: str, output_file: str) -> None:
    with open(request_file) as file:
        request = json.load(file)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if request["device"] == "cpu":
        results = _on_the_cpu(request)
    else:
        # An import may start CUDA, which no child of the same process could then use.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            hints = process.submit(_hints, request).result()
        results = Searcher(request["device"], functools.partial(_load, request)).results(hints)
    with open(output_file, "w") as output:
        for result in results:
            print(json.dumps(result), file=output, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
