"""The profilers that a worker runs itself. optrace comes from outside."""

from __future__ import annotations

import ctypes
import json
import os
import subprocess
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from costs import plan


def build(name: str, folder: Path, *flags: str) -> ctypes.CDLL:
    source, library = Path(__file__).with_name(f"{name}.cpp"), folder / f"{name}.so"
    compiler = [os.environ.get("CXX", "g++"), "-O2", "-shared", "-fPIC"]
    subprocess.run([*compiler, source, "-o", library, *flags], check=True)
    return ctypes.CDLL(str(library))


class Profiler:
    """No profiler. The methods are called in this order, and may then be called again."""

    def __init__(self, device: str, folder: Path) -> None:
        self.device, self.folder = device, folder

    def start(self) -> None:
        """Comes before the workload is built, so that a graph's capture is seen."""

    def mark(self) -> None:
        """The warm-up is over."""

    def stop(self) -> None:
        """Does the work that was put off."""

    def count(self) -> dict[str, int]:
        """What was recorded since the mark."""
        return {}

    def export(self) -> int:
        """Instead of `count`: writes the trace, and returns its size in bytes."""
        return 0


class Floor(Profiler):
    def __init__(self, device: str, folder: Path) -> None:
        super().__init__(device, folder)
        self.library = build("floor", folder, "-ldl")
        self.library.floor_take_count.restype = ctypes.c_uint64
        maps = Path("/proc/self/maps").read_text().splitlines()
        paths = (line[line.index("/") :] for line in maps if "/libcupti" in line)
        cupti = next(paths, "libcupti.so")
        if status := self.library.floor_start(os.fsencode(cupti)):
            raise RuntimeError(f"{cupti} did not start: status {status}")

    def mark(self) -> None:
        self.library.floor_take_count()

    def stop(self) -> None:
        self.kernels = self.library.floor_take_count()

    def count(self) -> dict[str, int]:
        return {plan.KERNELS: self.kernels}


class Hooks(Floor):
    def __init__(self, device: str, folder: Path) -> None:
        super().__init__(device, folder)
        root = Path(torch.__file__).parent
        flags = [f"-I{root}/include", f"-L{root}/lib", "-ltorch_cpu", "-lc10"]
        self.callback = build("callback", folder, "-std=c++20", "-DNDEBUG", *flags)
        self.callback.callback_take_count.restype = ctypes.c_uint64
        self.callback.callback_start()

    def mark(self) -> None:
        super().mark()
        self.callback.callback_take_count()

    def count(self) -> dict[str, int]:
        return {**super().count(), plan.RANGES: self.callback.callback_take_count()}


class Proton(Profiler):
    """Its tree has no times, so its count includes the warm-up."""

    def start(self) -> None:
        from triton import profiler

        # With the backend named, Triton compiles nothing to find it out.
        profiler.start(str(self.folder / "proton"), backend="cupti")

    def stop(self) -> None:
        from triton import profiler

        profiler.finalize()

    def count(self) -> dict[str, int]:
        def total(node: dict[str, Any]) -> int:
            return int(node["metrics"].get("count", 0)) + sum(map(total, node.get("children", [])))

        tree = json.loads((self.folder / "proton.hatchet").read_text())[0]
        return {plan.KERNELS: total(tree)}


class TorchProfiler(Profiler):
    def start(self) -> None:
        kinds = torch.profiler.ProfilerActivity
        activities = [kinds.CPU, kinds.CUDA] if self.device == "cuda" else [kinds.CPU]
        self.session = torch.profiler.profile(activities=activities)
        self.session.start()

    def mark(self) -> None:
        self.since = time.time_ns()

    def stop(self) -> None:
        self.session.stop()

    def count(self) -> dict[str, int]:
        tally: Counter[str] = Counter()
        # The raw events, as `events()` merges nested operators of one name.
        for event in self.session.profiler.kineto_results.events():
            name = event.name()
            if event.start_ns() < self.since or event.is_user_annotation():
                continue
            if event.device_type() == torch.autograd.DeviceType.CUDA:
                tally[plan.KERNELS] += not name.startswith(("Memcpy ", "Memset "))
            elif name.startswith(plan.OPERATOR_PREFIXES):
                tally[name] += 1
        del self.session
        return tally

    def export(self) -> int:
        trace = self.folder / "trace.json"
        self.session.export_chrome_trace(str(trace))
        return trace.stat().st_size


class Reference(TorchProfiler):
    """Also counts the calls of modules, for each of which the Python tier owes a marker."""

    def mark(self) -> None:
        super().mark()
        self.calls = 0

        def note(*_: object) -> None:
            self.calls += 1

        self.hook = torch.nn.modules.module.register_module_forward_pre_hook(note)

    def count(self) -> dict[str, int]:
        self.hook.remove()
        return {plan.KERNELS: 0, **super().count(), plan.MODULES: self.calls}


BY_KIND: dict[str, type[Profiler]] = {
    plan.PLAIN: Profiler,
    plan.OPTRACE: Profiler,
    plan.FLOOR: Floor,
    plan.HOOKS: Hooks,
    plan.PROTON: Proton,
    plan.TORCH: TorchProfiler,
    plan.REFERENCE: Reference,
}
