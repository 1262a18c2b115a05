"""A residual net of bottlenecks, trained under autocast with its channels last."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from optrace_coverage import make
from scenario_programs.models.modes import Mode, compiled, model, sized, train


def _normed(inputs: int, outputs: int, side: int, stride: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


class Bottleneck(nn.Module):  # type: ignore[misc]
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.narrow = nn.Sequential(*_normed(inputs, width, 1), nn.ReLU(inplace=True))
        self.mix = nn.Sequential(*_normed(width, width, 3, stride), nn.ReLU(inplace=True))
        self.widen = nn.Sequential(*_normed(width, 4 * width, 1))
        self.shortcut = nn.Sequential(*_normed(inputs, 4 * width, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        return (self.widen(self.mix(self.narrow(x))) + self.shortcut(x)).relu_()


def _net(widths: list[int], classes: int) -> nn.Module:
    layers = [*_normed(3, widths[0], 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    channels = widths[0]
    for stage, width in enumerate(widths):
        layers.append(Bottleneck(channels, width, stride=2 if stage else 1))
        channels = 4 * width
    layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)]
    return nn.Sequential(*layers).to(make.device, memory_format=torch.channels_last)


@model("convolution")
def _convolution(mode: Mode) -> Tensor:
    widths, classes, images, side = sized(([64, 128, 256, 512], 1000, 32, 224), ([4], 10, 2, 16))
    net = _net(widths, classes)
    run = compiled(net, mode)

    def forward(x: Tensor) -> Tensor:
        # A graph cannot keep autocast's copies of the weights.
        with torch.autocast(make.device.type, torch.bfloat16, cache_enabled=mode is not Mode.GRAPH):
            return run(x)

    def batch() -> tuple[Tensor, Tensor]:
        return torch.rand(images, side, side, 3).movedim(3, 1), torch.randint(classes, [images])

    return train(forward, torch.optim.SGD(net.parameters(), 1e-4, momentum=0.9), batch, mode)
