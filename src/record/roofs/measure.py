"""Measures a device's bandwidth and its FLOP/s: `measure.py ORDER CACHE OUTPUT`.

Each figure is the best of several trials, so another job on the device can only lower it.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import math
import platform
import re
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

try:
    import torch
except ImportError:
    sys.exit(f"{sys.executable} has no torch; name another Python with --python")

TRIALS, MOST_SECONDS = 12, 0.3
# A product is large enough once it takes so long, or has so large a side.
ENOUGH_SECONDS, LARGEST_SIDE = 0.01, 8192
# Each buffer is far larger than any cache.
MOVED_BYTES = {"cuda": 1 << 30, "cpu": 1 << 28}
# Our own context takes about half of this on a GPU, and so would any other process's.
MOST_IDLE_BYTES = 1 << 30


def quickest(work: Callable[[], object], device: Any) -> float:
    def once() -> float:
        if device.type == "cpu":
            start = time.perf_counter()
            work()
            return time.perf_counter() - start
        events = [torch.cuda.Event(enable_timing=True) for _ in range(2)]
        work()  # keeps the GPU busy while the host launches the one that is timed
        events[0].record()
        work()
        events[1].record()
        events[1].synchronize()
        return float(events[0].elapsed_time(events[1])) / 1000

    work()
    times = [once()]
    while len(times) < TRIALS and sum(times) < MOST_SECONDS:
        times.append(once())
    return min(times)


def bandwidth(device: Any) -> float:
    size = MOVED_BYTES[device.type]
    source, target = (torch.ones(size // 4, device=device) for _ in range(2))
    passes = [(2, lambda: target.copy_(source)), (2, lambda: target.neg_()), (1, source.sum)]
    return max(turns * size / quickest(work, device) for turns, work in passes)


def product(name: str, side: int, device: Any) -> Callable[[], object]:
    """Random factors, as zeros draw less power, which lets a GPU run faster."""
    left, right = (torch.randn(side, side, device=device) for _ in range(2))
    if name == "float8":
        left, right = left.to(torch.float8_e4m3fn), right.to(torch.float8_e4m3fn)
        one = torch.ones((), device=device)
        return lambda: torch._scaled_mm(left, right.T, one, one, out_dtype=torch.bfloat16)
    dtype = getattr(torch, name.replace("tf32", "float32"))
    left, right = left.to(dtype), right.to(dtype)
    result = torch.empty_like(left)
    return lambda: torch.mm(left, right.T, out=result)


def rates(name: str, device: Any) -> Iterator[float]:
    torch.set_float32_matmul_precision("high" if name == "tf32" else "highest")
    side, seconds = 256, 0.0
    while side <= LARGEST_SIDE and seconds < ENOUGH_SECONDS:
        seconds = quickest(product(name, side, device), device)
        yield 2 * side**3 / seconds
        side *= 2


def measure(device: Any) -> dict[str, Any]:
    flops = {}
    names = ["float64", "float32", "bfloat16", "float16"]
    for name in names + ["tf32", "float8"] * (device.type == "cuda"):
        with contextlib.suppress(RuntimeError):  # the device lacks that type
            flops[name] = math.floor(max(rates(name, device)))
    return {"bytes_per_second": math.floor(bandwidth(device)), "flops_per_second": flops}


def name_of(device: Any) -> str:
    """That of a CPU ends with the number of torch's threads."""
    if device.type == "cuda":
        return str(torch.cuda.get_device_name(device))
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{model[1] if model else platform.machine()} x{torch.get_num_threads()}"


def is_idle(device: Any) -> bool:
    """A GPU is if no other process has memory on it, and a CPU if three quarters of it are."""
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device.index)
        return bool(total - free < MOST_IDLE_BYTES)

    def ticks() -> tuple[int, int]:
        """Those in which the cores were idle or waited for a disk, and all."""
        counts = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
        return counts[3] + counts[4], sum(counts)

    before = ticks()
    time.sleep(0.25)
    idle, passed = (now - then for now, then in zip(ticks(), before, strict=True))
    return idle >= 0.75 * passed


def choose(wanted: str) -> Any:
    count = 0 if wanted == "cpu" else torch.cuda.device_count()
    if wanted == "only-gpu" and count != 1:
        sys.exit(f"torch sees {count} GPUs, and the trace does not tell which to measure")
    known = [*["cuda"] * bool(count), *(f"cuda:{index}" for index in range(count)), "cpu"]
    if wanted not in ["auto", "only-gpu", *known]:
        sys.exit(f"torch sees no device {wanted}, but only {', '.join(known)}")
    device = torch.device(wanted if wanted in known else known[0])
    if device.type == "cuda":
        torch.cuda.set_device(device.index or 0)
    return device


def main(cache: str, output: str, *, wanted: str, again: bool, if_idle: bool, cores: str) -> None:
    device = choose(wanted)
    about = {"device": name_of(device), "is_gpu": device.type == "cuda", "torch": torch.__version__}
    if device.type == "cpu":
        about["cores"] = cores
    cached = Path(cache, f"{hashlib.sha256(str(about).encode()).hexdigest()[:16]}.json")
    if again or not cached.exists():
        if if_idle and not is_idle(device):
            sys.exit(f"something else is using {about['device']}")
        cached.parent.mkdir(parents=True, exist_ok=True)
        draft = cached.with_suffix(f".{Path(output).name}")
        draft.write_text(json.dumps(about | measure(device), indent=1) + "\n")
        draft.replace(cached)
    Path(output).write_text(cached.read_text())


if __name__ == "__main__":
    main(*sys.argv[2:], **json.loads(sys.argv[1]))
