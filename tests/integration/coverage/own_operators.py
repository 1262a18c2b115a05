"""A library with custom operators, which also computes as it is imported."""

import torch

TABLE = torch.nn.Linear(4, 4)(torch.ones(2, 4)).sum()
TABLE.backward()


@torch.library.custom_op("own::scale", mutates_args=())
def scale(x: torch.Tensor, factor: float) -> torch.Tensor:
    with torch.profiler.record_function("inside"):
        return torch.nn.ReLU()(x) * factor


@torch.library.custom_op("own::picky", mutates_args=())
def picky(x: torch.Tensor) -> torch.Tensor:
    return x.reshape(7, 13).clone()


library = torch.library.Library("own", "FRAGMENT")
library.define("shift.by(Tensor x, int make) -> Tensor")
library.impl("shift.by", lambda x, make: x + make, "CPU")
library.define("elsewhere(Tensor x) -> Tensor")
library.impl("elsewhere", torch.neg, "XLA")
