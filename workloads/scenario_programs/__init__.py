"""The scenarios that each need processes of their own.

They lie outside `optrace_coverage`, so that the harness takes their lines for a user's.
"""

from __future__ import annotations

import importlib
import os
import warnings

import torch

from optrace_coverage import make
from scenario_programs import registry

_MODULES = """
    faults.scopes faults.harm faults.losses faults.windows faults.graphs faults.memory
    models.decoding models.serving models.convolution models.experts models.ranks
"""


def names() -> list[str]:
    for module in _MODULES.split():
        importlib.import_module(f"{__name__}.{module}")
    return list(registry.PROGRAMS)


def run(name: str, device: str) -> None:
    make.device = torch.device(device)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    os.environ.update(GLOO_SOCKET_IFNAME="lo", NCCL_SOCKET_IFNAME="lo")
    registry.PROGRAMS[name]()
