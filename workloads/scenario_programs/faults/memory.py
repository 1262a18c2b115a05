"""Each allocation and free must be the one that torch.profiler has, under the same operators."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn
from torch.profiler import ProfilerActivity, profile, record_function

from optrace_coverage import make
from scenario_programs.faults.statement import Ranges, Statement, fault, on_gpu, say

_RANGE = "memory"
_TOO_MUCH = 2**50


def _train() -> list[tuple[str, str, int]]:
    """Gives the use, the layer and the address of each block that its last step leaves."""
    torch.manual_seed(0)
    with make.device:
        model = nn.Sequential(nn.Linear(96, 512), nn.BatchNorm1d(512), nn.GELU(), nn.Linear(512, 7))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        for batch in (64, 300):
            optimizer.zero_grad()
            model(torch.randn(batch, 96)).square().mean().backward()
            optimizer.step()
        with contextlib.suppress(RuntimeError):
            torch.empty(_TOO_MUCH, dtype=torch.uint8)
    torch.ones(1000).share_memory_()
    uses = [("buffer", name, it) for name, it in model.named_buffers()]
    for name, it in model.named_parameters():
        uses += [("parameter", name, it), ("gradient", name, it.grad)]
        uses.append(("optimizer_state", name, optimizer.state[it]["momentum_buffer"]))
    torch.empty(1)  # all of these are still held at this, the last allocation
    return [(use, name.split(".")[0], it.data_ptr()) for use, name, it in uses]


def _events(nodes: list[Any], path: tuple[str, ...]) -> Iterator[tuple[int, str, Any]]:
    for node in nodes:
        if node.name in ("[memory]", "[OutOfMemory]"):
            yield node.start_time_ns, " / ".join(path), node.extra_fields
        is_kept = node.name.startswith(("aten::", "autograd::engine::"))
        yield from _events(node.children, (*path, *[node.name] * is_kept))


def _lines(session: Any, uses: list[tuple[str, str, int]]) -> list[str]:
    """`harness/evidence/rocpd/memory.rs` spells a trace's records in the same way."""
    results = session.profiler.kineto_results
    lines: list[str] = []
    blocks: dict[int, int] = {}
    for _, path, fields in sorted(_events(results.experimental_event_tree(), ()), key=_time):
        if not hasattr(fields, "ptr"):  # Python sees no fields of a failure
            lines.append(f"{make.device.type} fails {_TOO_MUCH} in {path}")
            continue
        if fields.alloc_size > 0:
            blocks[fields.ptr] = len(lines)
            what = f"allocates {fields.alloc_size}"
        elif fields.ptr in blocks:
            what = f"frees the block of line {blocks[fields.ptr]}"
        else:
            continue
        if fields.device.type == "cuda":
            what += f" ({fields.total_allocated} of {fields.total_reserved})"
        lines.append(f"{fields.device.type} {what} in {path}")
    named = (f"the block of line {blocks[at]} is a {use} of {layer}" for use, layer, at in uses)
    return lines + sorted(named)


def _time(event: tuple[int, str, Any]) -> int:
    return event[0]


@fault()
def memory() -> Statement:
    """A model trains, and then asks for too much. The run alone is under torch.profiler."""
    # An optimizer would import it, and that leaves the callers' frames to the garbage collector.
    importlib.import_module("torch._dynamo")
    gc.disable()
    is_alone = not os.environ.get("OPTRACE_SCENARIO_PROFILER")
    session = profile(activities=[ProfilerActivity.CPU], profile_memory=True)
    with session if is_alone else contextlib.nullcontext(), record_function(_RANGE):
        uses = _train()
    say(len(uses))
    lines = _lines(session, uses) if is_alone else []
    lines += [f"the peak is {torch.cuda.max_memory_allocated()}"] if on_gpu() else []
    return Statement([Ranges(_RANGE, 1)], output=["21"], flags=["--memory"], memory=lines)
