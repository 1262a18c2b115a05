"""The 70 structural cases. Each makes one call that must get a marker of the Python tier's."""

from __future__ import annotations

import atexit
import functools
import shutil
import tempfile
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from optrace_coverage import log, make, marks
from optrace_coverage.marks import marked
from optrace_coverage.results import keep
from optrace_coverage.running import COMPILING, Case, Rounds

CASES: dict[str, Case] = {}
NEED_A_GPU: set[str] = set()


def _case(name: str) -> Callable[[Case], Case]:
    def register(function: Case) -> Case:
        CASES[name] = function
        return function

    return register


# Modules


class Scale(nn.Module):  # type: ignore[misc]
    def forward(self, x: Tensor) -> Tensor:
        return x * 2


def _call_module(
    build: Callable[[], nn.Module], inputs: Callable[[], list[Any]], rounds: Rounds
) -> None:
    module = build().to(make.device)
    for measured in rounds:
        arguments = inputs()
        with measured, marked(f"nn.Module.{type(module).__name__}.forward"):
            keep(module(*arguments))


def _module(name: str, arguments: tuple[Any, ...], *shapes: list[int]) -> None:
    def inputs() -> list[Any]:
        if name.startswith("Embedding"):
            return [make.integers(shape, 0, arguments[0]) for shape in shapes]
        return [make.uniform(shape) for shape in shapes]

    def build() -> nn.Module:
        if name == "Sequential":
            return nn.Sequential(nn.Linear(*arguments), nn.ReLU())
        return getattr(nn, name)(*arguments)

    CASES[f"nn.Module.{name}.__call__"] = functools.partial(_call_module, build, inputs)


CASES["nn.Module.__call__"] = functools.partial(_call_module, Scale, lambda: [make.uniform([4, 8])])
_ROWS, _SEQUENCE, _IMAGE = [4, 8], [5, 2, 8], [2, 4, 8, 8]
_module("Linear", (8, 4), _ROWS)
_module("Bilinear", (8, 8, 4), _ROWS, _ROWS)
_module("Conv1d", (4, 2, 3), [2, 4, 8])
_module("Conv2d", (4, 2, 3), _IMAGE)
_module("Conv3d", (4, 2, 3), [2, 4, 4, 4, 4])
_module("ConvTranspose2d", (4, 2, 3), _IMAGE)
_module("BatchNorm1d", (8,), _ROWS)
_module("BatchNorm2d", (4,), _IMAGE)
_module("LayerNorm", (8,), _ROWS)
_module("GroupNorm", (2, 4), _IMAGE)
_module("InstanceNorm2d", (4,), _IMAGE)
_module("Embedding", (10, 4), [2, 3])
_module("EmbeddingBag", (10, 4), [2, 3])
_module("MultiheadAttention", (8, 2), _SEQUENCE, _SEQUENCE, _SEQUENCE)
_module("TransformerEncoderLayer", (8, 2, 16), _SEQUENCE)
for _name in ("RNN", "LSTM", "GRU"):
    _module(_name, (8, 4), _SEQUENCE)
for _name in ("ReLU", "GELU", "SiLU", "Dropout"):
    _module(_name, (), _ROWS)
for _name in ("Softmax", "LogSoftmax"):
    _module(_name, (1,), _ROWS)
for _name in ("MaxPool2d", "AvgPool2d", "AdaptiveAvgPool2d", "PixelShuffle"):
    _module(_name, (2,), _IMAGE)
_module("Upsample", (None, 2), _IMAGE)
_module("Flatten", (), _IMAGE)
_module("Sequential", (8, 4), _ROWS)


# Optimizers


class Halve(torch.optim.Optimizer):  # type: ignore[misc]
    """An optimizer that torch does not know of."""

    def __init__(self, parameters: list[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    def step(self) -> None:
        with torch.no_grad():
            for parameter in self.param_groups[0]["params"]:
                parameter.mul_(0.5)


def _step(kind: Any, rounds: Rounds) -> None:
    parameters = [make.uniform(shape).requires_grad_() for shape in ([4, 4], [4])]
    optimizer = kind(parameters, lr=0.01)
    for measured in rounds:
        for parameter in parameters:
            parameter.grad = make.uniform(parameter.shape)
        with measured, marked(f"optimizer.{kind.__name__}.step"):
            optimizer.step()
        keep(parameters)


CASES["Optimizer.step"] = functools.partial(_step, Halve)
for _name in "SGD Adam AdamW RMSprop Adagrad Adadelta NAdam RAdam Adamax ASGD".split():
    CASES[f"Optimizer.{_name}.step"] = functools.partial(_step, getattr(torch.optim, _name))


# Autograd


def _cubes(x: Tensor) -> Tensor:
    return (x * x * x).sum()


class Double(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(_context: object, x: Tensor) -> Tensor:
        return x * 2

    @staticmethod
    def backward(_context: object, gradient: Tensor) -> Tensor:
        return gradient * 2


@_case("torch.Tensor.backward")
def _tensor_backward(rounds: Rounds) -> None:
    layer = nn.Linear(8, 4).to(make.device)
    for measured in rounds:
        x = make.uniform([4, 8])
        with measured:
            loss = layer(x).sum()
            with marked("torch.Tensor.backward"):
                loss.backward()
        keep(layer.weight, layer.bias)


@_case("torch.autograd.backward")
def _backward(rounds: Rounds) -> None:
    for measured in rounds:
        x = make.uniform([4]).requires_grad_()
        with measured:
            loss = _cubes(x)
            with marked("torch.autograd.backward"):
                torch.autograd.backward(loss)
        keep(x)


@_case("torch.autograd.grad")
def _grad(rounds: Rounds) -> None:
    for measured in rounds:
        x = make.uniform([4]).requires_grad_()
        with measured:
            loss = _cubes(x)
            with marked("torch.autograd.grad"):
                keep(torch.autograd.grad(loss, x))


@_case("torch.autograd.Function.apply")
def _apply(rounds: Rounds) -> None:
    for measured in rounds:
        x = make.uniform([4]).requires_grad_()
        with measured:
            with marked("torch.autograd.Function.apply"):
                y = Double.apply(x)
            y.sum().backward()
        keep(x, y)


def _functional(name: str, rounds: Rounds) -> None:
    for measured in rounds:
        x = make.uniform([3])
        vector = {"jvp": [make.uniform([3])], "vjp": [make.uniform([])]}.get(name, [])
        with measured, marked(f"torch.autograd.functional.{name}"):
            keep(getattr(torch.autograd.functional, name)(_cubes, x, *vector))


for _name in ("jacobian", "hessian", "vjp", "jvp"):
    CASES[f"torch.autograd.functional.{_name}"] = functools.partial(_functional, _name)


# Compilers


def gate(x: Tensor) -> Tensor:
    return torch.relu(x) * 2 + 1


@_case("torch.compile")
def _compile(rounds: Rounds) -> None:
    compiled = marks.compiled(gate)
    for measured in rounds:
        x = make.uniform([4, 8])
        with measured, marked("torch.compile.gate"):
            keep(compiled(x))


COMPILING.add("torch.compile")


@_case("torch.jit.trace")
def _trace(rounds: Rounds) -> None:
    for measured in rounds:
        x = make.uniform([4, 8])
        with measured:
            with marked("torch.jit.trace"):
                traced = torch.jit.trace(gate, x, check_trace=False)
            keep(traced(x))


@_case("torch.jit.script")
def _script(rounds: Rounds) -> None:
    for measured in rounds:
        x = make.uniform([4, 8])
        with measured:
            with marked("torch.jit.script"):
                scripted = torch.jit.script(gate)
            keep(scripted(x))


# Collectives, in a group of one


def _collective(name: str, inputs: Callable[[Tensor], tuple[Any, ...]], rounds: Rounds) -> None:
    if not dist.is_initialized():
        folder = tempfile.mkdtemp(prefix="optrace-group-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        backend = "nccl" if make.device.type == "cuda" else "gloo"
        store = dist.FileStore(f"{folder}/store", 1)
        dist.init_process_group(backend, store=store, rank=0, world_size=1)
    for measured in rounds:
        arguments = inputs(make.uniform([8]))
        with measured, marked(f"torch.distributed.{name}"):
            getattr(dist, name)(*arguments)
        keep(arguments)
    log.report["payload"] = 8 * 4 if arguments else None


_COLLECTIVES: dict[str, Callable[[Tensor], tuple[Any, ...]]] = {
    "all_reduce": lambda x: (x,),
    "broadcast": lambda x: (x, 0),
    "reduce": lambda x: (x, 0),
    "all_gather": lambda x: ([x.clone()], x),
    "reduce_scatter": lambda x: (x.clone(), [x]),
    "barrier": lambda _: (),
}
for _name, _inputs in _COLLECTIVES.items():
    CASES[f"torch.distributed.{_name}"] = functools.partial(_collective, _name, _inputs)


# torch.cuda


def _cuda(name: str, rounds: Rounds) -> None:
    arguments = [0] if name in ("manual_seed", "set_device") else []
    for measured in rounds:
        with measured, marked(f"torch.cuda.{name}"):
            getattr(torch.cuda, name)(*arguments)


_GPU_ONLY = "synchronize current_device reset_peak_memory_stats set_device Stream Event".split()
for _name in [*_GPU_ONLY, "device_count", "empty_cache", "memory_allocated", "manual_seed"]:
    CASES[f"torch.cuda.{_name}"] = functools.partial(_cuda, _name)
NEED_A_GPU.update(f"torch.cuda.{name}" for name in _GPU_ONLY)
