"""What a variant's label means. `side512-bfloat16-broadcast` has a side, a type and a change."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from optrace_coverage import make
from optrace_coverage.variants import calls, models
from optrace_coverage.variants.calls import Call

# A function, and the arguments that it takes besides the call.
Step = tuple[Any, ...]

SIDE = "side"
DTYPES = ("bfloat16", "float16", "int64", "bool", "complex64")
_CHANGES: dict[str, Step] = {
    "broadcast": (calls.broadcast,),
    "transposed": (calls.transposed,),
    "channels_last": (calls.channels_last,),
    "backward": (calls.differentiate,),
    "backward_of_first": (calls.differentiate, 1),
}


@dataclass(frozen=True)
class Recipe:
    inputs: Callable[[int, torch.dtype], Call]
    side: int
    seeded_dtype: torch.dtype  # which the case itself has
    dtype: torch.dtype
    scales: bool  # it is known to be valid for more than one side


@dataclass(frozen=True)
class Variant:
    name: str
    inputs: Step
    changes: tuple[Step, ...]

    @property
    def has_backward(self) -> bool:
        return any(change[0] is calls.differentiate for change in self.changes)

    def prepare(self, seed: int) -> Call:
        make.reseed(seed, self.name)
        call: Call = self.inputs[0](*self.inputs[1:])
        for change, *arguments in self.changes:
            change(call, *arguments)
        return call


_recipes: dict[str, Recipe] = {}


def recipe(case: str, *fields: Any) -> Callable[[Any], Any]:
    def register(inputs: Callable[[int, torch.dtype], Call]) -> Any:
        _recipes[case] = Recipe(inputs, *fields)
        return inputs

    return register


@functools.cache
def recipes() -> dict[str, Recipe]:
    """The harness writes them into the run's folder."""
    importlib.import_module("coverage_inputs")
    return _recipes


def own(case: str) -> Variant:
    """The call that the case itself makes."""
    given = recipes()[case]
    return Variant(case, (given.inputs, given.side, given.seeded_dtype), ())


def variant(case: str, label: str) -> Variant:
    """Raises KeyError if there is no such variant. The empty label changes nothing."""
    name = f"{case}+{label}"
    if model := models.of(case).get(label):
        return Variant(name, model.inputs, (_CHANGES["backward"],) * model.backward)
    given = recipes()[case]
    side, dtype = given.side, given.dtype
    changes: list[Step] = []
    for word in label.split("-") if label else []:
        if word.startswith(SIDE) and word.removeprefix(SIDE).isdigit():
            side = int(word.removeprefix(SIDE))
        elif word in DTYPES:
            dtype = getattr(torch, word)
            changes.append((calls.retype, dtype))
        else:
            changes.append(_CHANGES[word])
    return Variant(name, (given.inputs, side, dtype), tuple(changes))
