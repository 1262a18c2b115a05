"""Facts about this process, its machine and the GPU's software."""

from __future__ import annotations

import ctypes
import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path

import torch

_TRACERS = re.compile(r"/.*/lib(?:cupti|rocprofiler-sdk|roctracer64)\.so[.\d]*$", re.MULTILINE)


def describe(device: torch.device) -> dict[str, object]:
    """What a database says of its process, under the judge's names, and the GPU's tracer."""
    system = os.uname()
    facts = {
        "pid": str(os.getpid()),
        "parent pid": str(os.getppid()),
        "command": " ".join(sys.orig_argv),
        "host": system.nodename,
        "system": system.sysname,
        "system release": system.release,
        "system version": system.version,
        "hardware": system.machine,
        "torch": torch.__version__,
    }
    if device.type == "cuda" and not torch.version.hip:
        facts["GPU"] = torch.cuda.get_device_name(0)
        gpus = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
        ids = (str(gpu.uuid).replace("-", "") for gpu in gpus)
        facts["gpu"] = " ".join(f"{agent} {uuid}" for agent, uuid in enumerate(ids, 1))
    return {"process": facts, "tracer": _tracer() if device.type == "cuda" else None}


def lets_threads_be_sampled() -> bool:
    """Some sandboxes forbid the system call through which one thread reads another's stack."""
    word = ctypes.c_size_t()
    place = (ctypes.c_size_t * 2)(ctypes.addressof(word), 1)
    one, no_flags = ctypes.c_ulong(1), ctypes.c_ulong(0)
    return bool(
        ctypes.CDLL(None).process_vm_readv(os.getpid(), place, one, place, one, no_flags) > 0
    )


def threads() -> set[int]:
    return set(map(int, os.listdir("/proc/self/task")))


def gpu_bytes() -> int | None:
    """Of the GPU that this process has begun to use."""
    is_in_use = torch.cuda.is_initialized()
    return torch.cuda.get_device_properties(0).total_memory if is_in_use else None


def driver() -> str | None:
    return _amds_driver() if torch.version.hip else _nvidias_driver()


def _amds_driver() -> str:
    try:
        module = Path("/sys/module/amdgpu/version").read_text().strip()
    except OSError:
        module = "of the kernel"
    return f"amdgpu {module}, HIP {torch.version.hip}"


def _nvidias_driver() -> str | None:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        text = Path("/proc/driver/nvidia/version").read_text()
    except OSError:
        try:
            text = subprocess.check_output(query, text=True, timeout=30)
        except (OSError, subprocess.SubprocessError):
            return None
    found = re.search(r"\b\d{3,}\.\d+(\.\d+)?", text)
    return found[0] if found else None


def _tracer() -> str | None:
    """The tracing libraries in this process, by name and hash: their folders vary by machine."""
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    names = {
        f"{path.name} sha256:{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
        for path in map(Path, set(_TRACERS.findall(maps)))
    }
    return ", ".join(sorted(names)) or None
