"""So many rounds of products: of one shape in two layers, and of a new shape in each round."""

import sys

import torch


class Square(torch.nn.Module):
    def forward(self, x):
        return x.mm(x)


model = torch.nn.Sequential(Square(), Square())
for index in range(int(sys.argv[1])):
    with torch.profiler.record_function(f"round {index}"):
        model(torch.ones(4, 4))
        torch.ones(2, 2 + index).mm(torch.ones(2 + index, 2))
        with torch.profiler.record_function("launch plain"):
            pass
if "captures" in sys.argv:
    with torch.profiler.record_function("torch.cuda.CUDAGraph.capture_begin"):
        pass
    with torch.profiler.record_function("round 99"):
        model(torch.ones(4, 4))
