"""The jobs of reach.py, with random weights: a Llama that trains and generates, and ResNet-50."""

from __future__ import annotations

import importlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.profiler import ProfilerActivity, profile

Step = Callable[[], object]
# Takes whether it is to be tiny, for a CPU.
Job = Callable[[bool], Step]


def llama(tiny: bool) -> Any:
    transformers = importlib.import_module("transformers")
    width, layers, words = (128, 1, 500) if tiny else (1024, 12, 32000)
    config = transformers.LlamaConfig(
        vocab_size=words,
        hidden_size=width,
        intermediate_size=4 * width,
        num_hidden_layers=layers,
        num_attention_heads=width // 64,
    )
    return transformers.LlamaForCausalLM(config).to(torch.bfloat16)


def training(tiny: bool) -> Step:
    model = llama(tiny)
    tokens = torch.randint(model.config.vocab_size, [8, 16 if tiny else 512])
    optimizer = torch.optim.AdamW(model.parameters())

    def step() -> None:
        model(input_ids=tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def generating(tiny: bool) -> Step:
    model = llama(tiny).eval()
    prompts = torch.randint(3, model.config.vocab_size, [8, 16 if tiny else 64])
    options = {"attention_mask": torch.ones_like(prompts), "min_new_tokens": 8, "max_new_tokens": 8}
    return lambda: model.generate(prompts, do_sample=False, **options)


def normalised(inputs: int, outputs: int, side: int, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            normalised(inputs, width, 1),
            nn.ReLU(inplace=True),
            normalised(width, width, 3, stride),
            nn.ReLU(inplace=True),
            normalised(width, 4 * width, 1),
        )
        changes = inputs != 4 * width
        self.shortcut = normalised(inputs, 4 * width, 1, stride) if changes else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.branch(x).add_(self.shortcut(x)).relu_()


def resnet(tiny: bool) -> Step:
    """It has the layers of torchvision's, which then need not be installed."""
    first = inputs = 4 if tiny else 64
    layers = [normalised(3, first, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            layers.append(Bottleneck(inputs, first << stage, 2 if stage and not block else 1))
            inputs = 4 * first << stage
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, 1000))
    images = torch.rand([2, 3, 64, 64] if tiny else [64, 3, 224, 224])
    labels = torch.randint(1000, images.shape[:1])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

    def step() -> None:
        with torch.autocast(images.device.type):
            loss = nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


JOBS: dict[str, Job] = {"training": training, "generating": generating, "resnet": resnet}


def measure(job: Job, device: str) -> Counter[str]:
    """The nanoseconds of each kernel in a warm step. On a CPU, those of each operator itself."""
    on_a_cpu = device == "cpu"
    torch.manual_seed(0)
    with torch.device("cpu" if on_a_cpu else "cuda"):
        step = job(on_a_cpu)
    for _ in range(2):
        step()
    activities = [ProfilerActivity.CPU, *[ProfilerActivity.CUDA] * (not on_a_cpu)]
    with profile(activities=activities, record_shapes=on_a_cpu) as profiler:
        step()
        if not on_a_cpu:
            torch.cuda.synchronize()
    results = profiler.profiler.kineto_results
    return _operators(results.experimental_event_tree()) if on_a_cpu else _kernels(results.events())


def _kernels(events: list[Any]) -> Counter[str]:
    times: Counter[str] = Counter()
    for event in events:
        is_work = event.device_type() != torch.autograd.DeviceType.CPU
        is_a_copy = event.name().startswith(("Memcpy", "Memset"))
        if is_work and not is_a_copy and not event.is_user_annotation():
            times[event.name()] += event.duration_ns()
    return times


def _operators(nodes: list[Any]) -> Counter[str]:
    times: Counter[str] = Counter()
    while nodes:
        node = nodes.pop()
        nodes += node.children
        if node.name.startswith("aten::"):
            first: Any = next(iter(node.extra_fields.inputs), None)
            dtype = str(first.dtype).removeprefix("torch.") if hasattr(first, "sizes") else ""
            inner = sum(child.duration_time_ns for child in node.children)
            times[f"{node.name} {dtype}"] += node.duration_time_ns - inner
    return times
