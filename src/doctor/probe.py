"""What `optrace doctor` runs in the user's Python.

`probe.py describe FILE` writes what it finds as JSON. It does so after each stage, as the next may
crash or hang. `probe.py work` calls one operator, on the GPU if there is one.
"""

from __future__ import annotations

import ctypes
import importlib.util
import json
import os
import platform
import sys
import warnings
from collections.abc import Iterator
from typing import Any

TRACERS = ("libcupti", "libamdhip64", "libhsa-runtime64", "librocprofiler-sdk", "libroctx64")


def mapped() -> list[str]:
    with open("/proc/self/maps", errors="replace") as maps:
        return list(dict.fromkeys(line[line.find("/") : -1] for line in maps if "/" in line))


def named(*starts: str) -> list[str]:
    return [path for path in mapped() if os.path.basename(path).startswith(starts)]


def first_library(candidates: list[str | None], function: str) -> str | None:
    """The file of the first candidate that has `function`. None stands for the global scope."""
    for candidate in candidates:
        try:
            address = ctypes.cast(getattr(ctypes.CDLL(candidate), function), ctypes.c_void_p)
        except (OSError, AttributeError):
            continue
        found = (ctypes.c_char_p * 4)()  # a Dl_info, whose first field is the file
        ctypes.CDLL("libdl.so.2").dladdr(address, found)
        return os.path.realpath(found[0] or b"").decode(errors="replace")
    return None


def libraries() -> dict[str, str | None]:
    """Searches in the order of src/agent/cuda/cupti and src/agent/emit/annotator.rs."""
    cuda = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    rocm = os.environ.get("ROCM_PATH", "/opt/rocm")

    def beside(library: str, *subfolders: str) -> list[str]:
        return [os.path.join(os.path.dirname(p), s) for p in named(library)[:1] for s in subfolders]

    def places(names: str, folders: list[str]) -> list[str | None]:
        return [os.path.join(folder, name) for name in names.split() for folder in ["", *folders]]

    cupti: list[str | None] = [
        *named("libcupti")[:1],
        *places("libcupti.so.13 libcupti.so.12", []),
        *places("libcupti.so", [f"{cuda}/lib64", f"{cuda}/extras/CUPTI/lib64"]),
    ]
    if "OPTRACE_CUPTI" in os.environ:
        cupti = [os.environ["OPTRACE_CUPTI"]]
    roctx = places(
        "librocprofiler-sdk-roctx.so.1 librocprofiler-sdk-roctx.so libroctx64.so.4 libroctx64.so",
        [*beside("libamdhip64", ""), f"{rocm}/lib"],
    )
    nvtx = places(
        "libnvtx3interop.so.1 libnvToolsExt.so.1",
        [*beside("libcudart", "", "../../nvtx/lib"), f"{cuda}/lib64"],
    )
    return {
        "cupti": first_library(cupti, "cuptiGetVersion"),
        "roctx": first_library([None, *roctx], "roctxRangePushA"),
        "nvtx": first_library([None, *nvtx], "nvtxRangePushEx"),
    }


def stages() -> Iterator[tuple[str, Any]]:
    yield "version", platform.python_version()
    spec = importlib.util.find_spec("torch")
    yield "has_torch", spec is not None and spec.origin is not None
    if spec is None or spec.origin is None:
        return
    import torch

    yield (
        "torch",
        {
            "version": torch.__version__,
            "folder": os.path.dirname(spec.origin),
            "cuda": torch.version.cuda,
            "hip": torch.version.hip,
        },
    )
    # torch tells why it sees no GPU, such as a driver that is too old, only in a warning.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        names = [torch.cuda.get_device_name(index) for index in range(count)]
    yield "gpu_warnings", [" ".join(str(warning.message).split()) for warning in caught]
    yield "gpus", names
    yield "loaded", named(*TRACERS)
    yield "libraries", libraries()


def describe(path: str) -> None:
    found = {}
    for key, value in stages():
        found[key] = value
        with open(path, "w") as file:
            json.dump(found, file)


def work() -> None:
    import torch

    ones = torch.ones(1024, device="cuda" if torch.cuda.is_available() else "cpu")
    total = torch.add(ones, ones)
    if total.tolist() != [2] * 1024:
        sys.exit("aten::add gave a wrong result")


if __name__ == "__main__":
    describe(sys.argv[2]) if sys.argv[1] == "describe" else work()
