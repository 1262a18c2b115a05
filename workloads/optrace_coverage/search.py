"""Searches for a valid call of one overload.

Its family's recipe comes first, and for an `out=` form its functional sibling's. After that the
schema and the error messages lead. Each theme gets one attempt. Then the attempt that got furthest
is varied one argument at a time, those that its error names first. A new message is progress.
"""

from __future__ import annotations

import heapq
import re
from typing import Protocol

from optrace_coverage import families, indirect, make
from optrace_coverage.candidates import Theme, candidates, quantized_themes, themes
from optrace_coverage.overload import OMIT, Overload, Parameter, Recipe

MOST_ATTEMPTS = 2500
MOST_ATTEMPTS_WITHOUT_PROGRESS = 400
NONE_ACCEPTED = "no arguments were accepted; "
_ONLY_LAYOUT = "with the only layout that it takes: "
CRASHED = "it crashed, hung or left the bounds of its inputs"
# What torch says when the overload is for a device or library that is not here.
_OTHER_BACKEND = re.compile(
    r"Could not run '.*' with arguments from the '(CPU|CUDA)' backend|overrideable|kXLA|cufft_"
    r"|not (compiled|built) with|not an accelerator|NVIDIA driver|DispatchStub: missing kernel"
    r"|expects CPU tensor|to have CPU Backend|NYI: CUDA|compute capability|requires FA3"
    r"|should be overridden",
    re.IGNORECASE,
)
_REFUSED = re.compile(
    "no longer supported|deprecated and|was removed|has been removed"
    "|You passed a dimname|not yet supported with named tensors|NYI: named tensors"
)
# A generated copying or `out=` form has kernels for dense tensors, which its operator refuses.
_NO_KERNEL = re.compile(
    r"Could not run 'aten::\w+(_copy|\.out)' with arguments from the '(Sparse|NestedTensor)"
)
# These are offered for every device, but read their inputs as host memory without a check.
_HOST_ONLY = re.compile(
    r"fbgemm_|quantized_\w+_cell|_nnpack_spatial|_grid_sampler_2d_cpu|_saturate_weight"
    r"|choose_qparams_optimized|_rowwise_prune|_wrapped_quantized"
)

Choice = tuple[str, ...]  # one candidate per parameter


class Bench(Protocol):
    """Makes the calls. Both methods raise where an earlier try killed the process."""

    def check(self, overload: Overload, recipe: Recipe) -> None: ...

    def names(self, family: families.Family, overload: Overload) -> set[str]: ...


class NotFoundError(Exception):
    """Carries the skip category and the reason."""


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".splitlines()[0].split(". ")[0][:200]


def find(overload: Overload, bench: Bench) -> Recipe:
    """A recipe that the bench accepts, or NotFoundError."""
    if not is_for_this_device(overload):
        raise NotFoundError("other_backend", "it works on the host's memory only")
    if written := indirect.recipe(overload):
        try:
            bench.check(overload, written)
        except Exception as error:
            raise _not_found(first_line(error)) from None
        return written
    errors = []
    has_family = overload.namespace == "aten" and not any(overload.functional_siblings())
    for family in families.of(overload.packet) if has_family else []:
        try:
            recipe = _family_recipe(overload, family, bench)
            bench.check(overload, recipe)
            return recipe
        except Exception as error:
            errors.append(first_line(error))
    for sibling in overload.functional_siblings():
        try:
            recipe = overload.out_recipe(sibling, find(sibling, bench))
            bench.check(overload, recipe)
            return recipe
        except NotFoundError as gap:
            errors.append(gap.args[1].removeprefix(NONE_ACCEPTED).removeprefix(_ONLY_LAYOUT))
        except Exception as error:
            errors.append(first_line(error))
    # With inputs known to be right, a guess that gets past the crash would only hide it.
    if any(error.endswith(f": {CRASHED}") for error in errors):
        raise NotFoundError("crashes_in_torch", f"with valid inputs: {CRASHED}")
    return _guess(overload, bench, errors)


def is_for_this_device(overload: Overload) -> bool:
    is_host_only = overload.namespace == "aten" and _HOST_ONLY.match(overload.packet)
    return make.device.type == "cpu" or not (is_host_only or _is_packed_on_the_host(overload))


def _is_packed_on_the_host(overload: Overload) -> bool:
    is_quantized = overload.namespace in ("quantized", "_quantized")
    return is_quantized and any("PackedParams" in each.kind for each in overload.parameters)


def _family_recipe(overload: Overload, family: families.Family, bench: Bench) -> Recipe:
    names = bench.names(family, overload)

    def value(parameter: Parameter) -> str:
        for key in (f"{parameter.name}:{parameter.kind}", parameter.name):
            if key in names:
                return f"given['{key}']"
        if parameter.kind != "Device" and (parameter.has_default or parameter.optional):
            return OMIT if parameter.has_default else "None"
        return candidates(parameter, Theme(2))[0]

    given = f"given = {families.source(family)}('{overload.packet}', SIDE, REAL)"
    return overload.recipe([value(each) for each in overload.parameters], [given])


def _variations(overload: Overload, theme: Theme, choice: Choice, error: str) -> list[Choice]:
    ranked = []
    for position, parameter in enumerate(overload.parameters):
        named = re.search(rf"\b{parameter.name}\b", error, re.IGNORECASE)
        for rank, value in enumerate(candidates(parameter, theme)):
            varied = (*choice[:position], value, *choice[position + 1 :])
            ranked.append((rank / 4 if named else rank, position, varied))
    return [varied for _, _, varied in sorted(ranked)]


def _guess(overload: Overload, bench: Bench, earlier_errors: list[str]) -> Recipe:
    all_themes = themes(overload.packet)
    if "quantized" in overload.namespace:
        all_themes = quantized_themes(overload.packet) + all_themes
    for parameter in overload.parameters:
        if not candidates(parameter, all_themes[0]):
            raise NotFoundError("argument_builder_gap", f"cannot make a {parameter.kind}")
    tried: set[Choice] = set()
    errors: dict[str, int] = {}
    progress = 0  # the last attempt to get a new message
    frontier: list[tuple[int, int, int, Theme, Choice, str]] = []

    def accepts(theme: Theme, choice: Choice, depth: int) -> bool:
        nonlocal progress
        if choice in tried:
            return False
        tried.add(choice)
        try:
            bench.check(overload, overload.recipe(choice))
        except Exception as error:
            text = first_line(error)
            kind = re.sub(r"\[[\d, ]*\]|\d+", "", text)
            repeats = errors[kind] = errors.get(kind, -1) + 1
            progress = progress if repeats else len(tried)
            heapq.heappush(frontier, (repeats, -min(depth, 3), len(tried), theme, choice, text))
            return False
        return True

    for theme in all_themes:
        choice = tuple(candidates(each, theme)[0] for each in overload.parameters)
        if accepts(theme, choice, 0):
            return overload.recipe(choice)
    first_error = [*earlier_errors, min(frontier)[-1]][0]
    while frontier and len(tried) < min(MOST_ATTEMPTS, progress + MOST_ATTEMPTS_WITHOUT_PROGRESS):
        _, depth, _, theme, choice, error = heapq.heappop(frontier)
        for varied in _variations(overload, theme, choice, error):
            if accepts(theme, varied, 1 - depth):
                return overload.recipe(varied)
    raise _not_found(first_error)


def _not_found(error: str) -> NotFoundError:
    if _OTHER_BACKEND.search(error):
        return NotFoundError("other_backend", error)
    if error.startswith("EmptyResultError"):
        return NotFoundError("no_work", error)
    if _NO_KERNEL.search(error):
        return NotFoundError("always_raises", _ONLY_LAYOUT + error)
    if _REFUSED.search(error):
        return NotFoundError("always_raises", error)
    return NotFoundError("argument_builder_gap", NONE_ACCEPTED + error)
