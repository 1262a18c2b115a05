"""Operators that open a range with an awkward name, to see whether a profiler keeps it:

optrace-coverage --profiler torch-profiler --import examples/profilers/names.py --namespace names
"""

import torch
from torch.profiler import record_function

NAMES = {
    "plain": "step 1",
    "accented": "größe",
    "quoted": 'layer "a"',
    "backslash": "a\\b",
    "two_lines": "a\nb",
}
library = torch.library.Library("names", "DEF")


def define(operator: str, name: str) -> None:
    def run(x: torch.Tensor) -> torch.Tensor:
        with record_function(name):
            return x + 1

    library.define(f"{operator}(Tensor x) -> Tensor")
    library.impl(operator, run, "CompositeExplicitAutograd")


for pair in NAMES.items():
    define(*pair)
