"""Searches for arguments that one overload accepts, led by its schema and its error messages.

Each theme gets one attempt. Then the attempt that got furthest is varied one argument at a time,
those that its error names first. A new error message counts as progress.
"""

from __future__ import annotations

import heapq
import keyword
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from optrace_coverage import make
from optrace_coverage.candidates import OMIT, Parameter, Theme, candidates, themes

MOST_ATTEMPTS = 2500
PREFIX = "torch.ops.aten."

Choice = tuple[str, ...]  # one candidate per parameter
# Calls an overload. It may refuse a choice that is known to crash, by raising.
Attempt = Callable[["Overload", Choice], Any]


class NotFoundError(Exception):
    """Carries the skip category and the reason."""


def _parameter(argument: Any) -> Parameter:
    kind = str(argument.real_type)
    optional = kind.startswith("Optional[")
    inner = re.sub(r"Optional\[|List\[|\]", "", kind)
    inner = {"number": "Scalar", "SymInt": "int", "SymBool": "bool"}.get(inner, inner)
    writes = argument.alias_info is not None and argument.alias_info.is_write
    return Parameter(
        name=argument.name,
        kind=inner + ("[]" if "List[" in kind else ""),
        optional=optional,
        has_default=argument.has_default_value(),
        length=argument.N or 0,
        keyword=argument.kwarg_only,
        is_out=argument.kwarg_only and writes,
    )


class Overload:
    def __init__(self, name: str) -> None:
        self.name = name
        self.packet, _, variant = name.removeprefix(PREFIX).partition(".")
        self.variant = variant or "default"
        self.function = getattr(getattr(torch.ops.aten, self.packet), self.variant)
        self.parameters = [_parameter(each) for each in self.function._schema.arguments]

    def _passed(self, choice: Choice) -> Iterator[tuple[Parameter, str, bool]]:
        """Each argument that is passed: its parameter, its source, and whether by keyword."""
        omitted = False
        for parameter, value in zip(self.parameters, choice, strict=True):
            omitted = omitted or value == OMIT
            if value != OMIT:
                yield parameter, value, omitted or parameter.keyword

    def call(self, choice: Choice) -> Any:
        scope = {"torch": torch, "make": make}
        made = [
            (each.name, eval(value, scope), named) for each, value, named in self._passed(choice)
        ]
        return self.function(
            *(value for _, value, named in made if not named),
            **{name: value for name, value, named in made if named},
        )

    def recipe(self, choice: Choice) -> dict[str, Any]:
        """The same call as `call` makes, as source for the workload."""
        arguments, words = [], []
        for parameter, value, named in self._passed(choice):
            variable = parameter.name + ("_" if keyword.iskeyword(parameter.name) else "")
            arguments.append({"variable": variable, "value": value})
            words.append(f"{parameter.name}={variable}" if named else variable)
        packet = PREFIX + self.packet
        function = f"{packet}.{self.variant}"
        if keyword.iskeyword(self.variant):
            function = f'getattr({packet}, "{self.variant}")'
        call = f"{function}({', '.join(words)})"
        return {"schema": str(self.function._schema), "arguments": arguments, "call": call}

    def inputs(self) -> list[tuple[str, str]]:
        return [(each.name, each.kind) for each in self.parameters if not each.is_out]

    def functional_siblings(self) -> Iterator[Overload]:
        """The overloads that return what this one writes to `out=`."""
        for packet in (self.packet, self.packet + "_functional"):
            for variant in getattr(getattr(torch.ops.aten, packet, None), "overloads", list)():
                sibling = Overload(f"{PREFIX}{packet}.{variant}")
                inputs = sibling.inputs()
                if len(inputs) == len(sibling.parameters) and set(self.inputs()) <= set(inputs):
                    yield sibling


def _like(result: Any) -> str:
    """Source for an output like this result."""
    if isinstance(result, (list, tuple)):
        return f"[{', '.join(map(_like, result))}]"
    if not isinstance(result, torch.Tensor):
        return "make.empty([0])"
    shape = [] if result.is_nested else list(result.shape)
    if result.is_quantized:
        return f"make.quantized({shape})"
    if result.layout != torch.strided:
        return f"make.sparse({shape}, {result.layout})"
    return f"make.empty({shape}, {result.dtype})"


def _from_siblings(overload: Overload, attempt: Attempt) -> Iterator[Choice]:
    for sibling in overload.functional_siblings():
        try:
            choice = find(sibling, attempt)
            results = attempt(sibling, choice)
        except Exception:
            continue
        given = dict(zip((each.name for each in sibling.parameters), choice, strict=True))
        outs = map(_like, results if isinstance(results, tuple) else (results,))
        yield tuple(
            next(outs, "make.empty([0])") if each.is_out else given[each.name]
            for each in overload.parameters
        )


def _variations(overload: Overload, theme: Theme, choice: Choice, error: str) -> list[Choice]:
    ranked = []
    for position, parameter in enumerate(overload.parameters):
        named = re.search(rf"\b{parameter.name}\b", error, re.IGNORECASE)
        for rank, value in enumerate(candidates(parameter, theme)):
            varied = (*choice[:position], value, *choice[position + 1 :])
            ranked.append((rank / 4 if named else rank, position, varied))
    return [varied for _, _, varied in sorted(ranked)]


def find(overload: Overload, attempt: Attempt, start: Choice | None = None) -> Choice:
    """A choice that `attempt` accepts, or NotFoundError. `start` is tried first."""
    all_themes = themes(overload.packet)
    for parameter in overload.parameters:
        if re.fullmatch(r"(dim\d?|dims|names|order|(start|end|out)_dim)", parameter.name) and (
            parameter.kind.startswith("str") and not parameter.optional
        ):
            raise NotFoundError("named_dimensions", "torch.ops cannot pass dimension names")
        if not candidates(parameter, all_themes[0]):
            raise NotFoundError("argument_builder_gap", f"cannot make a {parameter.kind}")

    def first_choices() -> Iterator[tuple[Theme, Choice]]:
        if start is not None:
            yield all_themes[0], start
        if any(each.is_out for each in overload.parameters):
            yield from ((all_themes[0], each) for each in _from_siblings(overload, attempt))
        for theme in all_themes:
            yield theme, tuple(candidates(each, theme)[0] for each in overload.parameters)

    tried: set[Choice] = set()
    errors: dict[str, int] = {}
    frontier: list[tuple[int, int, int, Theme, Choice, str]] = []

    def accepts(theme: Theme, choice: Choice, depth: int) -> bool:
        if choice in tried:
            return False
        tried.add(choice)
        try:
            attempt(overload, choice)
        except Exception as error:
            text = f"{type(error).__name__}: {error}".splitlines()[0].split(". ")[0][:200]
            kind = re.sub(r"\[[\d, ]*\]|\d+", "", text)
            repeats = errors[kind] = errors.get(kind, -1) + 1
            heapq.heappush(frontier, (repeats, -min(depth, 3), len(tried), theme, choice, text))
            return False
        return True

    for theme, choice in first_choices():
        if accepts(theme, choice, 0):
            return choice
    first_error = min(frontier)[-1]
    while frontier and len(tried) < MOST_ATTEMPTS:
        _, depth, _, theme, choice, error = heapq.heappop(frontier)
        for varied in _variations(overload, theme, choice, error):
            if accepts(theme, varied, 1 - depth):
                return varied
    raise NotFoundError("argument_builder_gap", f"no arguments were accepted; {first_error}")
