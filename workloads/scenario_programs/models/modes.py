"""The three ways of running a model, and what all models share."""

from __future__ import annotations

import enum
import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.profiler import record_function

from optrace_coverage import make, results
from scenario_programs import registry

STEPS = 3
# torch.profiler does not tell which graph a replay runs, so a range of one name lies around a
# graph's capture and around each of its replays.
GRAPH_PREFIX = "optrace.graph "
# This variable is set in a job's second rank alone. It names the file through which the ranks meet.
STORE = "OPTRACE_SCENARIO_STORE"

T = TypeVar("T")


class Mode(enum.Enum):
    EAGER = "eager"
    COMPILED = "compiled"
    GRAPH = "graph"


Model = Callable[[Mode], Tensor]


def model(name: str, *modes: Mode) -> Callable[[Model], Model]:
    """Registers a program for each mode; by default, for all. What it returns is its result."""

    def register(program: Model) -> Model:
        for mode in modes or Mode:
            case = f"scenario.model.{name}.{mode.value}"
            registry.register(
                case, functools.partial(_run, case, program, mode), mode is Mode.GRAPH
            )
        return program

    return register


def _run(case: str, program: Model, mode: Mode) -> None:
    # The judge's tolerance goes by the type, and the models compute in this one.
    results.keep(program(mode).detach().to("cpu", torch.bfloat16).contiguous())
    digest = results.digest()
    if digest[0]["not_finite"]:
        raise ArithmeticError("the model's result is not finite")
    print(digest)
    if STORE not in os.environ:
        registry.leave("result.json", {"case": case, "done": True, "results": digest})


def sized(on_gpu: T, on_cpu: T) -> T:
    return on_gpu if make.device.type == "cuda" else on_cpu


def compiled(function: T, mode: Mode) -> T:
    """On a CPU, Inductor would spend minutes in the C++ compiler, and launch no kernel for it."""
    if mode is not Mode.COMPILED:
        return function
    result: T = torch.compile(function, dynamic=False, backend=sized("inductor", "aot_eager"))
    return result


def graphed(step: Callable[[], Tensor], mode: Mode, name: str = "step") -> Callable[[], Tensor]:
    """The step must take its inputs from tensors that stay in place. It runs twice as a warm-up."""
    if mode is not Mode.GRAPH:
        return step
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
        step()
    with record_function(GRAPH_PREFIX + name), torch.cuda.graph(graph, stream=side):
        output = step()

    def replay() -> Tensor:
        with record_function(GRAPH_PREFIX + name):
            graph.replay()
        return output

    return replay


def train(
    forward: Callable[[Tensor], Tensor],
    optimizer: Any,
    batch: Callable[[], tuple[Tensor, Tensor]],
    mode: Mode,
) -> Tensor:
    """Trains a classifier on batches from the host. Returns some of the last step's logits."""
    inputs, labels = (tensor.to(make.device) for tensor in batch())

    def step() -> Tensor:
        optimizer.zero_grad()
        logits = forward(inputs).flatten(0, -2)
        torch.nn.functional.cross_entropy(logits.float(), labels.flatten()).backward()
        optimizer.step()
        return logits.detach()[:8]

    run = graphed(step, mode)
    for _ in range(STEPS):
        for place, fresh in zip((inputs, labels), batch(), strict=True):
            place.copy_(fresh)
        logits = run()
    return logits
