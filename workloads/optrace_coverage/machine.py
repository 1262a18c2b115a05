"""Facts about the GPU's software, for the report."""

from __future__ import annotations

import hashlib
import re
import subprocess
from pathlib import Path

import torch

_TRACERS = re.compile(r"/.*/lib(?:cupti|rocprofiler-sdk|roctracer64)\.so[.\d]*$", re.MULTILINE)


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


def tracer() -> str | None:
    """The tracing libraries in this process, by name and hash: their folders vary by machine."""
    maps = Path("/proc/self/maps").read_text(errors="surrogateescape")
    names = {
        f"{path.name} sha256:{hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
        for path in map(Path, set(_TRACERS.findall(maps)))
    }
    return ", ".join(sorted(names)) or None
