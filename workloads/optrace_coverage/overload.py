"""An overload's parameters, and a call of it as Python source."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

PREFIX = "torch.ops."
# What a recipe, or the workload around it, calls by name.
_TAKEN = {"range", "torch", "aten", "make", "families", "measured", "rounds", "getattr"}
OMIT = ""  # leaves an argument at its default


@dataclass(frozen=True)
class Parameter:
    name: str
    kind: str  # as the schema writes it, less `?` and any length: `Tensor`, `int[]`
    optional: bool
    has_default: bool
    length: int  # of `int[2]`; 0 if the schema gives none
    keyword: bool
    is_written: bool

    @property
    def is_out(self) -> bool:
        return self.keyword and self.is_written

    @property
    def variable(self) -> str:
        taken = keyword.iskeyword(self.name) or self.name in _TAKEN
        return self.name + "_" * taken


@dataclass(frozen=True)
class Recipe:
    inputs: tuple[str, ...]  # statements, which may use SIDE and REAL
    call: str  # what goes between the call's brackets
    function: str | None = None  # source for what is called, if not the overload itself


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
        is_written=writes,
    )


class Overload:
    def __init__(self, name: str) -> None:
        self.name = name
        self.namespace, _, operator = name.removeprefix(PREFIX).partition(".")
        self.packet, _, variant = operator.partition(".")
        self.variant = variant or "default"
        self._operators = getattr(torch.ops, self.namespace)
        self.function = getattr(getattr(self._operators, self.packet), self.variant)
        self.parameters = [_parameter(each) for each in self.function._schema.arguments]

    def has_kernel_for(self, device: torch.device) -> bool:
        """One of its own, and not only a composite one."""
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
        return bool(has_kernel(self.function.name(), device.type.upper()))

    def recipe(self, values: Sequence[str], before: Sequence[str] = ()) -> Recipe:
        """`values` has source for each parameter. `before` has statements that they rely on."""
        inputs, words = list(before), []
        omitted = False
        for parameter, value in zip(self.parameters, values, strict=True):
            omitted = omitted or value == OMIT
            if value == OMIT:
                continue
            variable = parameter.variable
            if value != variable:
                inputs.append(f"{variable} = {value}")
            named = omitted or parameter.keyword
            words.append(f"{parameter.name}={variable}" if named else variable)
        return Recipe(tuple(inputs), ", ".join(words))

    def inputs(self) -> list[tuple[str, str]]:
        return [(each.name, each.kind) for each in self.parameters if not each.is_out]

    def functional_siblings(self) -> Iterator[Overload]:
        """The overloads that return what this one writes to `out=`."""
        if len(self.inputs()) == len(self.parameters):
            return
        for packet in (self.packet, self.packet + "_functional"):
            for variant in getattr(getattr(self._operators, packet, None), "overloads", list)():
                sibling = Overload(f"{PREFIX}{self.namespace}.{packet}.{variant}")
                inputs = sibling.inputs()
                if len(inputs) == len(sibling.parameters) and set(self.inputs()) <= set(inputs):
                    yield sibling

    def in_place_sibling(self) -> Overload | None:
        packet = getattr(self._operators, self.packet + "_", None)
        for variant in getattr(packet, "overloads", list)():
            sibling = Overload(f"{PREFIX}{self.namespace}.{self.packet}_.{variant}")
            if sibling.inputs() == self.inputs():
                return sibling
        return None

    def out_recipe(self, sibling: Overload, theirs: Recipe) -> Recipe:
        """The sibling's inputs, and outputs like its results."""
        namespace = "aten" if self.namespace == "aten" else PREFIX + self.namespace
        callee = f"{namespace}.{sibling.packet}.{sibling.variant}"
        if keyword.iskeyword(sibling.variant):
            callee = f"getattr({namespace}.{sibling.packet}, '{sibling.variant}')"
        assigned = {statement.partition(" = ")[0] for statement in theirs.inputs}
        several = len(sibling.function._schema.returns) > 1
        outs = (f"make.like(returned{f'[{index}]' * several})" for index in range(99))
        values = [
            next(outs) if each.is_out else each.variable if each.variable in assigned else OMIT
            for each in self.parameters
        ]
        return self.recipe(values, [*theirs.inputs, f"returned = {callee}({theirs.call})"])
