"""Runs variants as cases: `CASE+LABEL` is one, and `CASE+variants` all that were chosen."""

from __future__ import annotations

import functools
import json
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from optrace_coverage import driver, make, marks, results, running
from optrace_coverage.variants import calls, labels
from optrace_coverage.variants.labels import Variant

ALL = "variants"
# Of a larger result, an even sample of this size is compared.
MOST_VALUES, SAMPLED_VALUES = 1 << 18, 1 << 14
# A variant's outputs come from the start of a free block.
SCRIBBLED_BYTES = 16 << 20


def find(name: str, chosen_file: str | None) -> running.Case:
    """Raises KeyError if there is no such case."""
    case, _, label = name.partition(running.VARIANT)
    chosen = _chosen(chosen_file)[case] if label == ALL else [label]
    return functools.partial(_run, [labels.variant(case, each) for each in chosen])


@functools.cache
def _chosen(file: str | None) -> dict[str, list[str]]:
    lines = map(json.loads, Path(file).read_text().splitlines() if file else [])
    return {line["case"]: line["valid"] for line in lines}


def _run(variants: list[Variant], rounds: running.Rounds) -> None:
    """Each is summed up at once, so that only one holds memory."""
    for measured in rounds:
        with measured, make.drawing_on_the_device():
            for variant in variants:
                results.keep_digest(sampled(_computed(variant)))


def _computed(variant: Variant) -> Any:
    if running.scribbles:
        run(variant, variant.prepare(running.seed()))  # leaves the memory that it needs cached
    with marks.new_range("optrace.inputs"):
        call = variant.prepare(running.seed())
    if running.scribbles:
        driver.scribble_on_free_memory(SCRIBBLED_BYTES)
    return run(variant, call)


def run(variant: Variant, call: calls.Call) -> Any:
    returned = call.run()
    if not variant.has_backward:
        return returned
    if not (losses := calls.losses(returned)):
        raise ValueError("no result has a gradient")
    with marks.calling("torch.autograd.grad"):
        gradients = torch.autograd.grad(losses, call.leaves, allow_unused=True)
    return [returned, gradients]


def sampled(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(sampled, value))
    if not (isinstance(value, Tensor) and value.numel() > MOST_VALUES and calls.is_dense(value)):
        return value
    unnamed = value.rename(None) if getattr(value, "has_names", bool)() else value
    step = value.numel() // SAMPLED_VALUES | 1
    return [str(list(value.shape)), unnamed.detach().reshape(-1)[::step]]
