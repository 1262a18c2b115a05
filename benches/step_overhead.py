"""How much time optrace and torch.profiler add to a launch-bound transformer training step.

    python benches/step_overhead.py --optrace target/release/optrace

Three long-lived workers (no profiler, optrace, torch.profiler) take turns, so that all see the
same machine. Only the steps are timed: not start-up, and not torch.profiler's stop and export.
On a CPU the model is shrunk until dispatch dominates, as launches do on a GPU.
The status is 1 if optrace's trace is not whole, or if a figure misses its target.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

WARM_UP_STEPS = 10
LEAST_ATTRIBUTED = 0.999
MOST_RELATIVE_COST = 0.5


def training_step(device: str) -> Callable[[], None]:
    import torch

    torch.manual_seed(0)
    width, length = (256, 64) if device == "cuda" else (8, 2)
    if device == "cpu":
        torch.set_num_threads(1)
    layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    batch = torch.randn(8, length, width).to(device)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()

    return step


def work(mode: str, device: str, steps: int) -> None:
    """Answers each line of standard input with one round's figures."""
    import torch

    step = training_step(device)
    for _ in range(WARM_UP_STEPS):
        step()
    for _ in sys.stdin:
        window = torch.profiler.profile() if mode == "torch.profiler" else contextlib.nullcontext()
        times = []
        with window as profiler:
            for _ in range(steps):
                began = time.perf_counter()
                step()
                times.append(time.perf_counter() - began)
        events = profiler.profiler.kineto_results.events() if profiler else []
        kernels = sum(
            event.device_type() == torch.autograd.DeviceType.CUDA
            and not event.is_user_annotation()
            and not event.name().startswith(("Memcpy ", "Memset "))
            for event in events
        )
        print(json.dumps({"ms": 1e3 * statistics.mean(times), "kernels": kernels}), flush=True)


def take_turns(options: argparse.Namespace, folder: str) -> dict[str, list[dict[str, float]]]:
    """Each mode's rounds."""
    worker = [sys.executable, __file__, f"--device={options.device}", f"--steps={options.steps}"]
    prefixes = {
        "no profiler": [],
        "optrace": [options.optrace, "profile", "-o", folder, *shlex.split(options.flags), "--"],
        "torch.profiler": [],
    }
    rounds: dict[str, list[dict[str, float]]] = {mode: [] for mode in prefixes}
    with contextlib.ExitStack() as stack:
        pipe = subprocess.PIPE
        workers: list[tuple[str, Any]] = []
        for mode, prefix in prefixes.items():
            command = [*prefix, *worker, f"--worker={mode}"]
            process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)
            workers.append((mode, stack.enter_context(process)))
        for number in range(options.rounds + 1):
            for mode, running in workers[number % 3 :] + workers[: number % 3]:
                print(file=running.stdin, flush=True)
                rounds[mode].append(json.loads(running.stdout.readline()))
    return {mode: each[1:] for mode, each in rounds.items()}  # the first overlaps the start-ups


def compare(options: argparse.Namespace) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.keep or scratch
        rounds = take_turns(options, folder)
        analyze = [options.optrace, "analyze", folder, "--format", "json"]
        analysis = json.loads(subprocess.run(analyze, stdout=subprocess.PIPE, check=True).stdout)

    print(f"{options.rounds} rounds of {options.steps} steps on {options.device}; ms per step")
    medians = {}
    for mode, each in rounds.items():
        times = [one["ms"] for one in each]
        medians[mode] = statistics.median(times)
        print(f"  {mode:15} median {medians[mode]:7.2f}   range {min(times):.2f}-{max(times):.2f}")
    ours, theirs = (medians[mode] - medians["no profiler"] for mode in list(medians)[1:])
    print(f"added: optrace {ours:.2f}, torch.profiler {theirs:.2f}; ratio {ours / theirs:.2f}")

    ledger = analysis["ledger"]
    steps = WARM_UP_STEPS + (options.rounds + 1) * options.steps
    calls = {tuple(row["path"]): row["calls"] for row in analysis["operators"]}
    recorded = calls.get(("optimizer.AdamW.step",), 0)
    print(f"optrace recorded {recorded} of {steps} steps, and dropped {ledger['dropped']} records")
    whole = recorded == steps and not ledger["partial"]
    if options.device == "cpu":
        return whole  # the targets are for a GPU
    per_step = max(one["kernels"] for one in rounds["torch.profiler"]) / options.steps
    print(
        f"attributed {ledger['attributed']} of {ledger['kernels']} kernels; "
        f"torch.profiler saw {per_step:g} a step, which makes {per_step * steps:g} without set-up"
    )
    return bool(
        whole
        and ledger["kernels"] >= per_step * steps > 0
        and ledger["attributed"] >= LEAST_ATTRIBUTED * ledger["kernels"]
        and ours < MOST_RELATIVE_COST * theirs
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--optrace", default="optrace", help="the executable to measure")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--steps", type=int, default=20, help="per round")
    parser.add_argument("--flags", default="", help="more for `optrace profile`: --flags=--shapes")
    parser.add_argument("--keep", metavar="DIR", help="leave optrace's database here")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        work(options.worker, options.device, options.steps)
    else:
        sys.exit(0 if compare(options) else 1)


if __name__ == "__main__":
    main()
