"""Finds recipes for overloads: `python -m optrace_coverage.find_arguments REQUEST OUTPUT`.

Wrong arguments can kill a process, so every attempt is made in a forked child. Recipes are found
on the CPU first, where a bad index is an exception and not a device assert, and are then tried on
the GPU.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import multiprocessing
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import torch

from optrace_coverage import children, families, search, validity
from optrace_coverage.children import Children, Result
from optrace_coverage.overload import Overload, Recipe
from optrace_coverage.validity import Variant

SIDES = (4, 5, 6)
DTYPES = ("float32", "float64")

# A recipe as the harness stores it: `inputs`, `call`, `function`, `sides` and `dtypes`.
Stored = dict[str, Any]


class Searcher:
    def __init__(self, device: str, load_library: Callable[[], object]) -> None:
        self._device = device
        self._children = Children(device, load_library)
        self._attempt = self._children.attempt

    def results(self, hints: dict[str, Stored | None]) -> Iterator[Result]:
        reason = f"with each of the first guesses, {search.CRASHED}"
        return self._children.results(
            hints,
            lambda name: self._search(name, hints[name]),
            lambda name: _gap(name, "argument_builder_gap", reason),
            apart=self._device == "cpu",  # heap damage must not spread
        )

    def _search(self, name: str, hint: Stored | None) -> Result:
        try:
            overload = Overload(name)
        except AttributeError as error:
            return _gap(name, "argument_builder_gap", f"torch.ops does not offer it: {error}")
        if hint is not None and search.is_for_this_device(overload):
            recipe = Recipe(tuple(hint["inputs"]), hint["call"], hint["function"])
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
        stored = dataclasses.asdict(recipe) | {"sides": sides, "dtypes": dtypes}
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


def _gap(name: str, category: str, reason: str) -> Result:
    return {"case": name, "entry": {"skip": category, "reason": reason}}


def _on_the_cpu(request: dict[str, Any]) -> Iterator[Result]:
    children.load_library(request)
    return Searcher("cpu", lambda: None).results(request["cases"])


def _hints(request: dict[str, Any]) -> dict[str, Stored | None]:
    results = _on_the_cpu(request)
    return {each["case"]: None if "skip" in each["entry"] else each["entry"] for each in results}


def main(request_file: str, output_file: str) -> None:
    with open(request_file) as file:
        request = json.load(file)
    children.prepare_parent()
    if request["device"] == "cpu":
        results = _on_the_cpu(request)
    else:
        # An import may start CUDA, which no child of the same process could then use.
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            hints = process.submit(_hints, request).result()
        load = functools.partial(children.load_library, request)
        results = Searcher(request["device"], load).results(hints)
    with open(output_file, "w") as output:
        for result in results:
            print(json.dumps(result), file=output, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
