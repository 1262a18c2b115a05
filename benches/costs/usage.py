"""What a process uses, as the kernel tells it. One that has gone uses nothing."""

from __future__ import annotations

import contextlib
import os
import re
from pathlib import Path


def _read(pid: int, name: str) -> str:
    try:
        return Path(f"/proc/{pid}/{name}").read_text()
    except OSError:
        return ""


def processor_seconds(pid: int) -> float:
    user_and_system = _read(pid, "stat").rpartition(")")[2].split()[11:13]
    return sum(map(int, user_and_system)) / os.sysconf("SC_CLK_TCK")


def peak_resident_bytes(pid: int) -> int:
    """Or the present figure, where the kernel keeps no peak."""
    sizes = re.findall(r"^Vm(?:HWM|RSS):\s*(\d+)", _read(pid, "status"), re.MULTILINE)
    return 1024 * max(map(int, sizes), default=0)


def spool_bytes(output: Path) -> int:
    """Counts blocks, so that a hole is free space."""
    total = 0
    for spool in output.glob(".optrace-spool-*"):
        for folder, _, files in os.walk(spool):
            for name in files:
                with contextlib.suppress(FileNotFoundError):
                    total += 512 * os.stat(os.path.join(folder, name)).st_blocks
    return total
