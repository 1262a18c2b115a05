"""Small programs of the kinds in which profilers lose track: backward passes, threads, streams,
compiled code and CUDA graphs. Each call of theirs that must get a marker is inside `calling`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from optrace_coverage import log, make, marks
from optrace_coverage.marks import calling
from optrace_coverage.results import keep
from optrace_coverage.running import COMPILING, WATCH_ALL_THREADS, Case, Rounds

CASES: dict[str, Case] = {}
NEED_A_GPU: set[str] = set()
REPLAYS = 3


def _scenario(name: str, *groups: set[str]) -> Callable[[Case], Case]:
    """Registers a case, and adds its name to each of the groups."""

    def register(function: Case) -> Case:
        CASES[f"scenario.{name}"] = function
        for group in groups:
            group.add(f"scenario.{name}")
        return function

    return register


def _model(activation: type[nn.Module] = nn.Tanh) -> nn.Module:
    return nn.Sequential(nn.Linear(8, 16), activation(), nn.Linear(16, 4)).to(make.device)


def _batch() -> Tensor:
    """It is also a result of the round, with the gradient that it will get."""
    batch = make.uniform([4, 8]).requires_grad_()
    keep(batch)
    return batch


def _loss(model: nn.Module, x: Tensor) -> Tensor:
    return model(x).square().sum()


def _backward(loss: Tensor, retain_graph: bool = False) -> None:
    with calling("torch.Tensor.backward"):
        loss.backward(retain_graph=retain_graph)


# Backward


@_scenario("backward.training_step")
def _training_step(rounds: Rounds) -> None:
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).to(make.device)
    optimizer = torch.optim.AdamW(model.parameters())
    for measured in rounds:
        x = make.uniform([2, 5, 8])
        with measured:
            optimizer.zero_grad()
            _backward(_loss(model, x))
            with calling("optimizer.AdamW.step"):
                optimizer.step()
        keep(model.layers[0].linear1.weight)


def _checkpointing(reentrant: bool, rounds: Rounds) -> None:
    model = _model()
    for measured in rounds:
        x = _batch()
        with measured:
            _backward(checkpoint(_loss, model, x, use_reentrant=reentrant))


_scenario("backward.checkpoint")(functools.partial(_checkpointing, False))
_scenario("backward.reentrant_checkpoint")(functools.partial(_checkpointing, True))


@_scenario("backward.double")
def _double_backward(rounds: Rounds) -> None:
    model = _model()
    for measured in rounds:
        x = _batch()
        with measured:
            loss = _loss(model, x)
            with calling("torch.autograd.grad"):
                [gradient] = torch.autograd.grad(loss, x, create_graph=True)
            _backward(gradient.square().sum())


@_scenario("backward.retained_graph")
def _retained_graph(rounds: Rounds) -> None:
    model = _model()
    for measured in rounds:
        x = _batch()
        with measured:
            loss = _loss(model, x)
            _backward(loss, retain_graph=True)
            _backward(loss)


@_scenario("backward.several_roots")
def _several_roots(rounds: Rounds) -> None:
    """No operator makes the node above the roots, though `abs` shows its number."""
    for measured in rounds:
        x, gradient = _batch(), make.uniform([4, 8])
        with measured:
            roots, gradients = [x.cosh(), x.sinh()], [gradient, gradient.abs()]
            with calling("torch.autograd.backward"):
                torch.autograd.backward(roots, gradients)


# Threads and streams


@_scenario("threads.two_models", WATCH_ALL_THREADS)
def _two_models(rounds: Rounds) -> None:
    """The threads are new, so their sequence numbers are the same. They take turns, as on a GPU
    they share autograd's thread, whose order must not be left to chance."""
    models = [_model(nn.Tanh), _model(nn.Sigmoid)]
    for measured in rounds:
        batches = [_batch(), _batch()]
        with measured, ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
            turns = list(zip((first, second), models, batches, strict=True))
            losses = [thread.submit(_loss, model, x).result() for thread, model, x in turns]
            for thread, loss in zip((first, second), losses, strict=True):
                thread.submit(_backward, loss).result()


@_scenario("streams.two_models", NEED_A_GPU)
def _two_streams(rounds: Rounds) -> None:
    work = [(torch.cuda.Stream(), _model(activation)) for activation in (nn.Tanh, nn.Sigmoid)]
    for measured in rounds:
        batches = [_batch(), _batch()]
        with measured:
            losses = []
            for (stream, model), x in zip(work, batches, strict=True):
                stream.wait_stream(torch.cuda.default_stream())
                with torch.cuda.stream(stream):
                    losses.append(_loss(model, x))
                torch.cuda.default_stream().wait_stream(stream)
            _backward(losses[0] + losses[1])


# Compiled code and CUDA graphs


def fused(x: Tensor, weight: Tensor) -> Tensor:
    return (x @ weight).tanh().square().sum()


@_scenario("compile.training", COMPILING)
def _compiled_training(rounds: Rounds) -> None:
    compiled = marks.compiled(fused)
    for measured in rounds:
        x, weight = _batch(), make.uniform([8, 4]).requires_grad_()
        with measured:
            with calling("torch.compile.fused"):
                loss = compiled(x, weight)
            _backward(loss)


@_scenario("compile.reduce_overhead", NEED_A_GPU, COMPILING)
def _reduce_overhead(rounds: Rounds) -> None:
    """The first call only warms up, and the second captures the graph."""
    for measured in rounds:
        torch.compiler.reset()
        compiled = marks.compiled(fused, mode="reduce-overhead")
        x, weight = make.uniform([4, 8]), make.uniform([8, 4])
        with calling("torch.compile.fused"):
            compiled(x, weight)
        with measured:
            for _ in range(REPLAYS):
                with calling("torch.compile.fused"):
                    loss = compiled(x, weight)
        keep(loss)
    torch.compiler.reset()


def halved(x: Tensor) -> Tensor:
    return x / 2


@_scenario("compile.again", COMPILING)
def _recompiling(rounds: Rounds) -> None:
    compiled = marks.compiled(halved, backend="eager")
    for measured in rounds:
        inputs = [make.uniform([4], dtype) for dtype in (torch.float32, torch.float64)]
        with measured:
            for x in inputs:
                with calling("torch.compile.halved"):
                    keep(compiled(x))
    log.report["reason"] = str(torch._dynamo.utils.guard_failures[halved.__code__][-1])


@_scenario("graph.training", NEED_A_GPU)
def _graph(rounds: Rounds) -> None:
    model, stream = _model(), torch.cuda.Stream()
    for measured in rounds:
        x, graph = _batch(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.default_stream())
        with torch.cuda.stream(stream):  # cuBLAS cannot start up during a capture
            _backward(_loss(model, x))
        with measured:
            with torch.cuda.stream(stream):
                with calling("torch.cuda.CUDAGraph.capture_begin"):
                    graph.capture_begin()
                _backward(_loss(model, x))
                with calling("torch.cuda.CUDAGraph.capture_end"):
                    graph.capture_end()
            for _ in range(REPLAYS):
                with calling("torch.cuda.CUDAGraph.replay"):
                    graph.replay()


@_scenario("triton.kernel", NEED_A_GPU)
def _triton(rounds: Rounds) -> None:
    from optrace_coverage.triton_kernel import double  # a torch for CPUs has no Triton

    for measured in rounds:
        x = make.uniform([16])
        with measured, calling("triton.JITFunction.double"):
            double[(1,)](x, size=16)
        keep(x)


# The program's own ranges


@_scenario("nvtx.ranges", NEED_A_GPU)
def _nvtx(rounds: Rounds) -> None:
    for measured in rounds:
        x = _batch()
        with measured:
            with calling("nvtx.forward"):
                torch.cuda.nvtx.range_push("nvtx.forward")
                loss = x.sin().sum()
                torch.cuda.nvtx.range_pop()
            _backward(loss)
