"""The measured program. Each line of its input calls a method of `Worker`, and gets one answer."""

from __future__ import annotations

import gc
import json
import os
import sys
import time
from pathlib import Path

import torch

from costs import plan, profilers, steps


def now() -> int:
    """On the clock of optrace's databases."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


class Worker:
    def __init__(self, kind: str, device: str, folder: Path) -> None:
        self.device = device
        self.steps: dict[str, steps.Step] = {}
        self.synchronize()  # starts CUDA
        self.profiler = profilers.BY_KIND[kind](device, folder)

    def synchronize(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def describe(self) -> dict[str, object]:
        gpu = torch.cuda.get_device_name() if self.device == "cuda" else "no GPU"
        return {"pid": os.getpid(), "machine": f"{gpu}, torch {torch.__version__}"}

    def prepare(self, *names: str) -> None:
        self.profiler.start()
        for name in names:
            self.steps[name] = steps.build(name, self.device)
            self.turn(name, plan.WARM_UP_STEPS)
        gc.collect()
        time.sleep(plan.MARGIN_SECONDS)
        self.profiler.mark()
        time.sleep(plan.MARGIN_SECONDS)

    def turn(self, name: str, count: int) -> tuple[int, int]:
        step = self.steps[name]
        began = now()
        for _ in range(count):
            step()
        self.synchronize()
        return began, now()

    def rest(self) -> None:
        time.sleep(2 * plan.MARGIN_SECONDS)

    def stop(self) -> None:
        self.rest()  # torch.profiler drops a kernel that seems to end after its stop
        self.profiler.stop()

    def count(self) -> dict[str, int]:
        self.steps.clear()
        return self.profiler.count()

    def export(self) -> tuple[int, int]:
        self.profiler.stop()
        return self.profiler.export(), now()


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # libraries print too
    kind, device, folder = sys.argv[1:]
    worker = Worker(kind, device, Path(folder))
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
