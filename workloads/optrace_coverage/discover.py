"""Describes this torch: `python -m optrace_coverage.discover OUTPUT`."""

from __future__ import annotations

import json
import platform
import sys

import torch

from optrace_coverage import machine, scenarios, structural

_COMPOSITE_KEYS = (
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)


def overloads(*keys: str) -> list[str]:
    """The case name of every ATen overload that has a kernel for one of these dispatch keys."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return [
        "torch.ops.aten." + name.removeprefix("aten::")
        for name in torch._C._dispatch_get_all_op_names()
        if name.startswith("aten::") and any(has_kernel(name, key) for key in keys)
    ]


def main(output: str) -> None:
    facts = {
        "python": platform.python_version(),
        "torch": torch.__version__,
        "rocm": torch.version.hip is not None,
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "driver": machine.driver() if torch.cuda.is_available() else None,
        "cpu_overloads": overloads("CPU"),
        "gpu_overloads": overloads("CUDA"),
        "composite_overloads": overloads(*_COMPOSITE_KEYS),
        "structural": list(structural.CASES),
        "scenarios": list(scenarios.CASES),
        "need_a_gpu": list(structural.NEED_A_GPU | scenarios.NEED_A_GPU),
    }
    with open(output, "w") as file:
        json.dump(facts, file)


if __name__ == "__main__":
    main(sys.argv[1])
