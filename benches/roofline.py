"""Measures how well FLOPs and bytes are modelled on an NVIDIA GPU. `optrace` must be on PATH.

    python benches/roofline.py coverage    # the share of three real jobs' GPU time with a model
    python benches/roofline.py bytes       # large operators' bytes, over those that ncu counts

It exits with 1 if a share is below 90%, or a ratio is more than 15% off.
"""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any

COUNTERS = ("dram__bytes_read.sum", "dram__bytes_write.sum")
JOBS = ("training", "generating", "resnet")


def run_job(name: str) -> None:
    import torch

    import real_jobs

    with torch.device("cuda"):
        step = real_jobs.JOBS[name](False)
    step()
    with torch.profiler.record_function("measured"):
        step()


def run_operators() -> None:
    """Each is a layer of its own, and its tensors are several times the size of the cache."""
    import torch
    from torch.nn import functional

    class Call(torch.nn.Module):  # type: ignore[misc]
        def forward(self, work: Callable[[], object]) -> None:
            work()

    def drawn(*shape: int) -> Any:
        return torch.randn(shape, device="cuda", dtype=torch.bfloat16)

    x, y, row, narrow = drawn(65536, 4096), drawn(65536, 4096), drawn(4096), drawn(128, 4096)
    heads = [drawn(64, 32, 1024, 128) for _ in range(3)]
    images, filters = (
        drawn(*shape).contiguous(memory_format=torch.channels_last)
        for shape in [(512, 128, 56, 56), (128, 128, 3, 3)]
    )
    gradients, ones = images.clone(), torch.ones(128, device="cuda")
    works: dict[str, Callable[[], object]] = {
        "add": lambda: x + y,
        "broadcast_mul": lambda: x * row,
        "gelu": lambda: functional.gelu(x),
        "cast": x.float,
        "cat": lambda: torch.cat([x, y], 1),
        "sum": lambda: x.sum(1),
        "softmax": lambda: x.softmax(1),
        "layer_norm": lambda: functional.layer_norm(x, [4096], row, row),
        "foreach_add": lambda: torch._foreach_add_(x.chunk(8), y.chunk(8)),
        "narrow_mm": lambda: x @ narrow.T,
        "wide_mm": lambda: x @ y[:4096],
        "attention": lambda: functional.scaled_dot_product_attention(*heads, is_causal=True),
        "convolution": lambda: functional.conv2d(images, filters, padding=1),
        "batch_norm": lambda: functional.batch_norm(images, None, None, training=True),
        "batch_norm_back": lambda: torch.ops.aten.native_batch_norm_backward(
            gradients, images, None, None, None, ones, ones, True, 1e-5, [True, False, False]
        ),
    }
    model = torch.nn.ModuleDict({name: Call() for name in works})
    for name, work in works.items():
        model[name](work)


def analysed(work: str, flags: list[str], filters: list[str]) -> Any:
    with tempfile.TemporaryDirectory() as out:
        program = [sys.executable, __file__, "run", work]
        subprocess.run(["optrace", "profile", "--shapes", *flags, "-o", out, *program], check=True)
        words = ["optrace", "analyze", out, "--format", "json", *filters]
        return json.loads(subprocess.run(words, check=True, capture_output=True).stdout)


def coverage() -> bool:
    shares = []
    for job in JOBS:
        report = analysed(job, [], ["--operator", "measured"])
        times = report["roofline"]["roofline"]
        shares.append(times["modelled_ns"] / (times["modelled_ns"] + times["unmodelled_ns"]))
        print(f"{job}: {shares[-1]:.1%} of the GPU time has a model")
    return all(share >= 0.9 for share in shares)


def compare_bytes() -> bool:
    report = analysed("operators", ["--counters", ",".join(COUNTERS)], [])
    ratios = []
    for layer in (it for it in report["layers"] if it["layer"] != "(no layer)"):
        counted = sum(layer["counters"][name] for name in COUNTERS)
        ratios.append((layer["bytes"] or 0) / counted)
        read, written = (layer["counters"][name] / 1e6 for name in COUNTERS)
        print(f"{layer['layer']:16} {read:6.0f} MB read, {written:6.0f} written: {ratios[-1]:.2f}")
    return all(abs(ratio - 1) <= 0.15 for ratio in ratios)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["coverage"]:
            sys.exit(not coverage())
        case ["bytes"]:
            sys.exit(not compare_bytes())
        case ["run", "operators"]:
            run_operators()
        case ["run", job]:
            run_job(job)
        case _:
            sys.exit(__doc__)
