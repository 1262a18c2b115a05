"""Which family serves which operators."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import torch

aten = torch.ops.aten

Given = dict[str, Any]
# Takes the operator's name, the side and the floating-point type.
Family = Callable[[str, int, torch.dtype], Given]

_families: list[tuple[str, Family]] = []


def family(*patterns: str) -> Callable[[Family], Family]:
    """Serves the operators whose whole name matches a pattern, and their in-place forms."""

    def register(function: Family) -> Family:
        _families.append((f"({'|'.join(patterns)})_?", function))
        return function

    return register


def of(operator: str) -> list[Family]:
    return [function for pattern, function in _families if re.fullmatch(pattern, operator)]


def source(function: Family) -> str:
    """How a recipe names it."""
    return f"{function.__module__.partition('.')[2]}.{function.__name__}"


def spatial(operator: str) -> int:
    """How many dimensions its window spans."""
    found = re.search(r"([123])d(?![a-z])", operator)
    return int(found[1]) if found else 2


def named(names: str, values: Any) -> Given:
    """Gives each value the next word of `names`. A word such as `a,b` gives it two names."""
    return {
        name: value
        for word, value in zip(names.split(), values, strict=False)
        for name in word.split(",")
    }


def each(names: str, value: Callable[[], Any]) -> Given:
    """A value of its own for each word of `names`."""
    return {name: value() for name in names.split()}
