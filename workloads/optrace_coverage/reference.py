"""Watches one measured round with torch.profiler, and reports its raw events."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from optrace_coverage import make
from optrace_coverage.running import WATCH_ALL_THREADS, Report

# Kineto drops GPU work that its clock conversion puts just outside the window.
WINDOW_MARGIN_S = 0.005


@contextlib.contextmanager
def observe(report: Report) -> Iterator[None]:
    on_gpu = make.device.type == "cuda"
    margin = WINDOW_MARGIN_S if on_gpu else 0
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_gpu else [])]
    config = None
    if report["case"] in WATCH_ALL_THREADS:
        config = torch._C._profiler._ExperimentalConfig(profile_all_threads=True)
    with profile(activities=activities, experimental_config=config) as profiler:
        # With this flag set, compiled code emits ranges that no other tool receives.
        torch.autograd.profiler._set_is_profiler_enabled(False)
        time.sleep(margin)
        yield
        time.sleep(margin)
    # `profiler.events()` would merge nested operators of one name.
    results = profiler.profiler.kineto_results
    operators = _operator_keys(results.experimental_event_tree())
    origin = results.trace_start_ns()
    report["events"] = [_describe(event, operators, origin) for event in results.events()]


def _operator_keys(roots: list[Any]) -> set[tuple[str, int, int]]:
    """Raw events do not say whether they are operators or CUDA calls, but the tree's nodes do."""
    keys = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        pending += node.children
        if node.tag == torch._C._profiler._EventType.TorchOp:
            keys.add((node.name, node.correlation_id, node.start_time_ns))
    return keys


def _describe(event: Any, operators: set[tuple[str, int, int]], origin: int) -> dict[str, Any]:
    if event.device_type() != torch.autograd.DeviceType.CPU:
        kind = "gpu_annotation" if event.is_user_annotation() else "gpu"
    elif (event.name(), event.correlation_id(), event.start_ns()) in operators:
        kind = "operator"
    else:
        kind = "runtime"
    return {
        "kind": kind,
        "name": event.name(),
        "start": event.start_ns() - origin,
        "end": event.end_ns() - origin,
        "id": event.correlation_id(),
        "linked": event.linked_correlation_id(),
        "thread": event.start_thread_id(),
        "os_thread": event.device_resource_id(),
        "scope": event.scope(),
        "sequence": event.sequence_nr(),
        "forward_thread": event.fwd_thread_id(),
        "asynchronous": event.is_async() or event.start_thread_id() != event.end_thread_id(),
    }
