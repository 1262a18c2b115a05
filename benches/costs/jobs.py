"""Whole jobs: the wait at the end, memory, and bytes on disk."""

from __future__ import annotations

import time
from dataclasses import asdict, dataclass
from statistics import median

from costs import completeness, usage
from costs.completeness import Turn
from costs.plan import OPTRACE, PLAIN, REFERENCE, TORCH, WARM_UP_STEPS, Plan, Side
from costs.process import Process, ask_all, frozen, let_collectors_catch_up, started
from costs.report import Report, say, table
from costs.stats import Estimate, ratio
from costs.timing import order_census, read_census

MB = 1e6
SPOOL_PERIOD = 0.05
PATIENCE = 900


@dataclass
class Job:
    """Sizes are peaks, in bytes. Seconds count from the end of the last step."""

    program: float = 0
    collector: float = 0
    spool: float = 0
    trace: float = 0
    seconds_to_export: float = 0
    seconds_to_exit: float = 0


def run_to_end(process: Process, work: dict[str, int]) -> tuple[Job, list[tuple[int, int]]]:
    """Runs so many steps of each workload, and lets the process exit at once."""
    job, spool_is_due = Job(), 0.0

    def sample() -> None:
        nonlocal spool_is_due
        job.program = max(job.program, usage.peak_resident_bytes(process.program))
        if process.collector:
            job.collector = max(job.collector, usage.peak_resident_bytes(process.collector))
            if time.monotonic() >= spool_is_due:
                job.spool = max(job.spool, usage.spool_bytes(process.output))
                spool_is_due = time.monotonic() + SPOOL_PERIOD

    process.on_wait = sample
    with process.running():
        for name, steps in work.items():
            process.send("rest")
            process.send("turn", name, steps)
        process.send("export")
        process.requests.close()
        answers = [process.receive(PATIENCE) for _ in range(2 * len(work) + 1)]
        process.wait(PATIENCE)
        exited = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
    if process.failed:
        return job, []
    spans, (job.trace, exported) = answers[1::2], answers[-1]
    job.trace += sum(file.stat().st_size for file in process.output.glob("*.db"))
    job.seconds_to_export = (exported - spans[-1][1]) / 1e9
    job.seconds_to_exit = (exited - spans[-1][1]) / 1e9
    return job, spans


def present_end(plan: Plan, jobs: dict[str, Job], operators: int, report: Report) -> None:
    rows = [["", "s to exit", "program MB", "collector MB", "spool MB", "trace MB", "B/operator"]]
    for name, job in jobs.items():
        sizes = [f"{size / MB:.1f}" for size in (job.program, job.collector, job.spool, job.trace)]
        each = ratio(job.trace, operators)
        rows.append([name, f"{job.seconds_to_exit:.2f}", *sizes, f"{each:.0f}"])
    table(rows)
    if not {PLAIN, TORCH} <= jobs.keys():
        return
    plain, peer = jobs[PLAIN], jobs[TORCH]
    say(f"  {TORCH}'s stop and export take {peer.seconds_to_export:.2f} s")
    for name in (side.name for side in plan.sides_of(OPTRACE) if side.name in jobs):
        job = jobs[name]
        waits = {
            "wait with Python's own exit": job.seconds_to_exit,
            "wait less Python's own exit": job.seconds_to_exit - plain.seconds_to_exit,
        }
        for what, seconds in waits.items():
            share = Estimate(ratio(seconds, peer.seconds_to_export))
            report.target(name, f"{what} / {TORCH}'s stop and export", share, 1 / 10)
        extra = ratio(job.program + job.collector - plain.program, peer.program - plain.program)
        report.target(name, f"extra memory / {TORCH}'s", Estimate(extra), 1 / 10)


def end(plan: Plan, report: Report) -> None:
    """Training comes last, so that a collector cannot catch up during lighter work."""
    operator = "operator" if plan.device == "cuda" else "cpu-operator"
    work = {operator: plan.scaled(50_000), "training": plan.scaled(100)}
    sides = [Side(REFERENCE, REFERENCE), *plan.sides_of(PLAIN, OPTRACE, TORCH) * plan.repeats]
    runs: dict[str, list[dict[str, float]]] = {}
    with started(sides, plan.device, plan, report) as (reference, *processes):
        for name in work:
            order_census(reference, name)
        ask_all(processes, "prepare", *work)
        census = {name: read_census(reference) for name in work}
        let_collectors_catch_up(processes)
        with frozen([reference, *processes], plan.cores):
            results = {process: run_to_end(process, work) for process in processes}
        for process, (job, spans) in results.items():
            if process.failed:
                continue
            runs.setdefault(process.side.name, []).append(asdict(job))
            if process.collector:
                turns = [
                    Turn(name, *span, completeness.times(census[name], steps))
                    for (name, steps), span in zip(work.items(), spans, strict=True)
                ]
                if faults := completeness.check(process.side.executable, process.output, turns):
                    report.problem(completeness.describe(process.side.name, faults))
    operators = sum(
        completeness.operators(census[name]) * (steps + WARM_UP_STEPS)
        for name, steps in work.items()
    )
    report.keep("end", {"steps": work, "operators": operators, "runs": runs})
    say(f"\nend: a job of {work[operator]:,} tiny operators and {work['training']} training steps")
    medians = {
        name: Job(**{key: median(run[key] for run in each) for key in each[0]})
        for name, each in runs.items()
    }
    present_end(plan, medians, operators, report)


def count_faults(process: Process, operators: int) -> list[str]:
    """Millions of rows are only counted."""
    with completeness.open_database(process.output) as database:
        (ranges,) = database.execute("SELECT count(*) FROM rocpd_region").fetchone()
        too_few = [f"{ranges} ranges for {operators} operators"] if ranges < operators else []
        return completeness.admitted_losses(database) + too_few


def growth(plan: Plan, report: Report, device: str) -> None:
    name = "operator" if device == "cuda" else "cpu-operator"
    sizes = [plan.scaled(1_000_000), plan.scaled(10_000_000)]
    for side in plan.sides_of(OPTRACE):
        with started([side] * len(sizes), device, plan, report) as processes:
            ask_all(processes, "prepare", name)
            with frozen(processes, plan.cores):
                pairs = list(zip(processes, sizes, strict=True))
                jobs = [run_to_end(process, {name: size})[0] for process, size in pairs]
            if any(process.failed for process in processes):
                continue
            for process, size in pairs:
                if faults := count_faults(process, size + WARM_UP_STEPS):
                    report.problem(completeness.describe(side.name, faults))
        report.keep(f"growth/{side.name}", dict(zip(sizes, map(asdict, jobs), strict=True)))
        say(f"\ngrowth: {side.name} on {name}")
        rows = [["operators", "program MB", "collector MB", "spool MB", "B/operator", "s to exit"]]
        for size, job in zip(sizes, jobs, strict=True):
            peaks = [f"{peak / MB:.1f}" for peak in (job.program, job.collector, job.spool)]
            rest = [f"{job.trace / size:.0f}", f"{job.seconds_to_exit:.2f}"]
            rows.append([f"{size:,}", *peaks, *rest])
        table(rows)
        small, large = map(asdict, jobs)
        for key in ["program", "collector"]:
            what = f"peak of the {key}, {sizes[1]:,} / {sizes[0]:,} operators"
            report.target(side.name, what, Estimate(ratio(large[key], small[key])), 1.1)
