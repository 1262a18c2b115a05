"""The time that each profiler adds to each workload."""

from __future__ import annotations

import random
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean, quantiles

from costs import completeness, stats, usage
from costs.completeness import Turn
from costs.plan import (
    FLOOR,
    HOOKS,
    KERNELS,
    KINDS_FOR_GPU,
    MARGIN_SECONDS,
    OPTRACE,
    PLAIN,
    PROTON,
    RANGES,
    REFERENCE,
    TORCH,
    Plan,
    Side,
    Workload,
)
from costs.process import Process, ask_all, frozen, let_collectors_catch_up, started
from costs.report import Report, say, show, table

Spans = dict[Process, list[tuple[int, int]]]
# What may be added, as a share of what a peer adds.
SHARES = {
    ("cuda", "training"): [(TORCH, 1 / 4)],
    ("cuda", "decoding"): [(TORCH, 1 / 4)],
    ("cuda", "llama-training"): [(TORCH, 0.28)],
    ("cuda", "llama-generating"): [(TORCH, 0.28)],
    ("cuda", "operator"): [(PROTON, 1), (FLOOR, 1.1)],
    ("cuda", "cpu-operator"): [(TORCH, 1 / 3)],
    ("cpu", "cpu-operator"): [(TORCH, 1 / 3)],
}
# What may be added to the hooks, as a share of what torch.profiler adds.
OWN_SHARES = {"decoding": 0.04}
# How long a step may take, as a multiple of another side's.
MULTIPLES = {"operator": (FLOOR, 1.1), "gpu-bound": (PLAIN, 1.01)}


def order_census(reference: Process, name: str) -> None:
    for request in [("prepare", name), ("turn", name, 1), ("stop",), ("count",)]:
        reference.send(*request)


def read_census(reference: Process) -> dict[str, int]:
    """What one step holds."""
    *_, tally = (reference.receive() for _ in range(4))
    return tally or {}


def take_turns(processes: list[Process], name: str, steps: int, rounds: int) -> Spans:
    """A turn has no untimed steps, in which background work could hide."""
    spans: Spans = {process: [] for process in processes}
    shuffler = random.Random(name)
    for _ in range(rounds):
        for process in shuffler.sample(processes, len(processes)):
            with process.running():
                spans[process].append(process.ask("turn", name, steps))
        time.sleep(2 * MARGIN_SECONDS)  # the last may be the next round's first
    return spans


def check_peer(
    process: Process, found: dict[str, int], expected: dict[str, int], report: Report
) -> None:
    """A peer that records less than there is would look too cheap."""
    kind, counts = process.side.kind, []
    if kind in (FLOOR, HOOKS, PROTON, TORCH):
        counts.append((KERNELS, found.get(KERNELS, 0), expected.get(KERNELS, 0)))
    if kind == TORCH:
        operators = completeness.operators
        counts.append(("operators", operators(found), operators(expected)))
    if kind == HOOKS and found.get(RANGES, 0) < completeness.operators(expected):
        report.problem(f"{process.side.name} saw only {found.get(RANGES, 0)} operators")
    for what, recorded, wanted in counts:
        if recorded < wanted or (recorded > wanted and kind != PROTON):
            report.problem(f"{process.side.name} recorded {recorded} {what}, not {wanted}")


def present(
    plan: Plan, name: str, times: stats.Times, processor: dict[str, list[float]], report: Report
) -> None:
    """Processor time covers all threads, the collector, and work put off until the stop."""
    steady = stats.without_drift(times)
    boot = stats.Bootstrap(steady)
    rows = [["us a step", "median", "quartiles", "mean", "processor", "added", f"/ {PLAIN}"]]
    rows[0].append(f"added / {TORCH}'s")
    for side, processes in steady.items():
        turns = [turn for process in processes for turn in process]
        low, _, high = quantiles(turns)
        digits = 2 if boot.figures[side] < 100 else 0
        row = [side, f"{boot.figures[side]:.{digits}f}", f"{low:.{digits}f}-{high:.{digits}f}"]
        row += [f"{fmean(each):.{digits}f}" for each in (turns, processor[side])]
        if PLAIN in times and side != PLAIN:
            row += [show(boot.added(side, PLAIN), digits), show(boot.times_as_long(side, PLAIN))]
            if TORCH in times and side != TORCH:
                row.append(show(boot.share_of_added(side, TORCH, PLAIN)))
        rows.append(row + [""] * (len(rows[0]) - len(row)))
    table(rows)
    for side in (each.name for each in plan.sides_of(OPTRACE) if each.name in times):
        for peer, most in SHARES.get((plan.device, name), []):
            if {peer, PLAIN} <= times.keys():
                share = boot.share_of_added(side, peer, PLAIN)
                report.target(side, f"{name}, time added / {peer}'s", share, most)
        if name in OWN_SHARES and {HOOKS, TORCH, PLAIN} <= times.keys():
            own = boot.share_of_added(side, TORCH, PLAIN, less=HOOKS)
            report.target(side, f"{name}, added to the {HOOKS} / {TORCH}'s", own, OWN_SHARES[name])
        peer, most = MULTIPLES.get(name, ("", 0))
        if peer in times:
            multiple = boot.times_as_long(side, peer)
            report.target(side, f"{name}, whole time / {peer}'s", multiple, most)


def measure(
    plan: Plan, workload: Workload, reference: Process, everyone: list[Process], report: Report
) -> dict[Process, list[Turn]]:
    name, steps = workload.name, plan.scaled(workload.steps)
    idle = KINDS_FOR_GPU if name == "cpu-operator" else []
    processes = [process for process in everyone if process.side.kind not in idle]
    order_census(reference, name)
    ask_all(processes, "prepare", name)
    census = read_census(reference)
    let_collectors_catch_up(processes)

    before = {each: sum(map(usage.processor_seconds, each.pids)) for each in processes}
    with frozen([reference, *everyone], plan.cores):
        spans = take_turns(processes, name, steps, plan.rounds)
    ask_all(processes, "stop")
    used = {each: usage.processor_seconds(each.program) - before[each] for each in processes}
    tallies = ask_all(processes, "count")
    let_collectors_catch_up(processes)

    holds = f"{completeness.operators(census)} operators and {census.get(KERNELS, 0)} kernels"
    say(f"\n{name}: {plan.rounds} rounds of {steps} steps, each with {holds}")
    times: stats.Times = defaultdict(list)
    processor = defaultdict(list)
    for process, tally in zip(processes, tallies, strict=True):
        if None in spans[process]:
            del spans[process]
            continue
        if census and tally is not None:
            check_peer(process, tally, completeness.times(census, steps * plan.rounds), report)
        if process.collector:
            used[process] += usage.processor_seconds(process.collector)
        times[process.side.name].append([(b - a) / 1e3 / steps for a, b in spans[process]])
        processor[process.side.name].append(1e6 * used[process] / (steps * plan.rounds))
    raw = {"steps": steps, "step_holds": census, "us": times, "processor_us": processor}
    report.keep(f"time/{name}", raw)
    if times:
        present(plan, name, times, processor, report)
    expected = completeness.times(census, steps)
    return {
        process: [Turn(f"{name}, round {n}", *span, expected) for n, span in enumerate(each, 1)]
        for process, each in spans.items()
    }


def run(plan: Plan, report: Report) -> None:
    sides = [Side(REFERENCE, REFERENCE), *plan.sides * plan.processes]
    with started(sides, plan.device, plan, report) as (reference, *processes):
        turns: dict[Process, list[Turn]] = {each: [] for each in processes if each.collector}
        for workload in plan.workloads:
            taken = measure(plan, workload, reference, processes, report)
            for process in turns:
                turns[process] += taken.get(process, [])
        for process in turns:
            process.requests.close()
        for process in turns:
            process.wait()
        with ProcessPoolExecutor() as pool:
            checks = {
                each: pool.submit(completeness.check, each.side.executable, each.output, its)
                for each, its in turns.items()
                if not each.failed
            }
        for side in plan.sides_of(OPTRACE):
            own = [process for process in checks if process.side == side]
            if faults := [fault for process in own for fault in checks[process].result()]:
                report.problem(completeness.describe(side.name, faults))
            elif own:
                count = sum(len(turns[process]) for process in own)
                say(f"\n{side.name} recorded everything in each of its {count} turns")
