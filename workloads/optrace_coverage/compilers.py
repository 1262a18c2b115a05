"""Names the cases that build code, where there is no compiler to build it with."""

from __future__ import annotations

import os
import re
import shutil

# Inductor builds C++ for a CPU. For a GPU it uses Triton, which builds its launcher from C.
_INDUCTOR = r"torch\.compile|scenario\.compile\.(training|reduce_overhead)"
_NEEDS = {
    "cpu": ("CXX", ["g++"], _INDUCTOR),
    "gpu": ("CC", ["gcc", "clang"], rf"{_INDUCTOR}|scenario\.(triton\..*|model\..*\.compiled)"),
}


def lacking(device: str, cases: list[str]) -> list[str]:
    variable, defaults, pattern = _NEEDS[device]
    if any(map(shutil.which, os.environ.get(variable, "").split()[:1] or defaults)):
        return []
    return [case for case in cases if re.fullmatch(pattern, case)]
