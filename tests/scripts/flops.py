"""Trains under FlopCounterMode, and then under torch.profiler inside the range `measured`.

It prints the first's counts, and exports the second's trace to the file that it is given.
"""

import json
import sys

import torch
from torch import nn
from torch.profiler import profile, record_function
from torch.utils.flop_counter import FlopCounterMode

library = torch.library.Library("tests", "DEF")
library.define("spin(Tensor x, int turns) -> Tensor")
library.impl("spin", lambda x, turns: x + turns, "CPU")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(3, 8, 3, stride=2, padding=1),
            nn.Conv2d(8, 8, (3, 1), dilation=2),
            nn.ConvTranspose2d(8, 4, 3, stride=2, output_padding=1),
        )
        self.head = nn.Linear(20, 6)

    def forward(self, x):
        rows = self.head(self.image(x)).flatten(1, 2)
        return (rows @ rows.mT).relu().sum(1)


net, images = Net(), torch.rand(2, 3, 17, 17)
with FlopCounterMode(display=False) as counter:
    net(images).mean().backward()
with profile(record_shapes=True) as session, record_function("measured"):
    net(images).mean().backward()
    torch.ops.tests.spin(images, 7)
    torch.ones(5).expand(100, 5).exp()
    torch.eye(4).to_sparse().mm(torch.ones(4, 4))
session.export_chrome_trace(sys.argv[1])
counts = counter.get_flop_counts()["Global"]
print(json.dumps({str(name).replace(".", "::"): count for name, count in counts.items()}))
