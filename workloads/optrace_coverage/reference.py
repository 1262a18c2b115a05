"""Watches a whole case with torch.profiler, and reports its raw events."""

from __future__ import annotations

import argparse
import contextlib
import functools
import json
import os
import time
from collections.abc import Iterator
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile

from optrace_coverage import lines, log, make, probes, startup
from optrace_coverage.running import COMPILING, WATCH_ALL_THREADS

# Kineto drops GPU work that its clock conversion puts just outside the window.
WINDOW_MARGIN_S = 0.005
_Config = torch._C._profiler._ExperimentalConfig
_TORCH_OP = torch._C._profiler._EventType.TorchOp
# Older releases of torch lack these.
_HAS_OVERLOADS = "capture_overload_names" in _Config.__init__.__doc__
_HAS_LAUNCHES = "expose_kineto_event_metadata" in _Config.__init__.__doc__
_LAUNCH_FIELDS = {
    "grid": "grid",
    "block": "block",
    "registers": "registers per thread",
    "shared": "shared memory",
    "bytes": "bytes",
}

Event = dict[str, Any]
Key = tuple[str, int, int]


class _WithoutImports(profile):  # type: ignore[misc]
    """Torch 2.8 looks for `torch._inductor` as a session starts, and so imports dynamo, which runs
    operators. In a run without torch.profiler, those belong to the first case that needs dynamo."""

    def prepare_trace(self) -> None:
        lazy = torch._lazy_modules
        torch._lazy_modules = lazy - {"_inductor"}
        try:
            super().prepare_trace()
        finally:
            torch._lazy_modules = lazy


def _session(shapes: bool, stacks: bool = False, **wanted: bool) -> Any:
    gpu = [ProfilerActivity.CUDA] if make.device.type == "cuda" else []
    return (profile if startup.may_load_ahead() else _WithoutImports)(
        activities=[ProfilerActivity.CPU, *gpu],
        record_shapes=shapes,
        with_stack=stacks,
        experimental_config=_Config(**{name: True for name, it in wanted.items() if it}),
    )


def session_of_all_threads(shapes: bool) -> Any:
    return _session(
        shapes,
        profile_all_threads=True,
        capture_overload_names=_HAS_OVERLOADS,
        expose_kineto_event_metadata=_HAS_LAUNCHES,
    )


@functools.cache
def _paces(details: bool) -> dict[str, tuple[int, int]]:
    """With no profiler, which is before the first session, and then as users run torch.profiler."""
    paces = {"plain_pace": probes.pace()}
    with _session(shapes=False):
        paces["pace"] = probes.pace()
    if details:
        with _session(shapes=True, stacks=True):
            paces["detailed_pace"] = probes.pace()
    return paces


@contextlib.contextmanager
def _watching(session: Any) -> Iterator[None]:
    margin = WINDOW_MARGIN_S if make.device.type == "cuda" else 0
    with session:
        # With this flag set, compiled code emits ranges that no other tool receives.
        torch.autograd.profiler._set_is_profiler_enabled(False)
        time.sleep(margin)
        # Outside any range, the tree of events loses those that start while a kernel runs.
        with torch._C._profiler._RecordFunctionFast(lines.PREFIX):
            yield
        time.sleep(margin)


@contextlib.contextmanager
def observe(options: argparse.Namespace) -> Iterator[None]:
    report, case = log.report, log.report["case"]
    paces = _paces(options.shapes) if probes.TIMING in options.cases else {}
    session = _session(
        options.shapes,
        profile_all_threads=case in WATCH_ALL_THREADS,
        capture_overload_names=_HAS_OVERLOADS,
        expose_kineto_event_metadata=_HAS_LAUNCHES,
    )
    tracing = contextlib.nullcontext() if case in COMPILING else lines.tracing(report)
    with _watching(session), tracing:
        yield
    # `session.events()` would merge nested operators of one name.
    report.update(read(session.profiler.kineto_results, options.shapes))
    report.update(paces if case == probes.TIMING else {})


@contextlib.contextmanager
def observe_as_a_user(options: argparse.Namespace) -> Iterator[None]:
    """Exports the case's trace, and reports `key_averages()` beside the session's raw events."""
    report = log.report
    session = _session(shapes=True, profile_all_threads=report["case"] in WATCH_ALL_THREADS)
    with _watching(session):
        yield
    folder = os.path.join(os.path.dirname(options.log or ""), "profile")
    os.makedirs(folder, exist_ok=True)
    report["exported"] = f"{len(os.listdir(folder)):04}.json"
    session.export_chrome_trace(os.path.join(folder, report["exported"]))
    report["averages"] = [_average(row) for row in session.key_averages() if _is_judged(row)]
    report["events"] = read(session.profiler.kineto_results, shapes=False)["events"]


def _is_judged(row: Any) -> bool:
    """A GPU's annotations only repeat the host's."""
    is_a_copy = row.device_type != torch.autograd.DeviceType.CPU and row.is_user_annotation
    return not is_a_copy and row.key != lines.PREFIX


def _average(row: Any) -> dict[str, Any]:
    on_gpu = row.device_type != torch.autograd.DeviceType.CPU
    times = {
        "total": row.device_time_total if on_gpu else row.cpu_time_total,
        "own": 0 if on_gpu else row.self_cpu_time_total,
        "launched": 0 if on_gpu else row.self_device_time_total,
    }
    in_ns = {key: round(1000 * value) for key, value in times.items()}
    return {"name": row.key, "on_gpu": on_gpu, "count": row.count} | in_ns


def read(results: Any, shapes: bool) -> dict[str, Any]:
    operators = _operators(results.experimental_event_tree())
    origin = results.trace_start_ns()
    events: list[Event] = []
    places: dict[str, int] = {}
    current: dict[int, int | None] = {}
    for raw in sorted(results.events(), key=lambda raw: raw.start_ns()):
        name = raw.name()
        if name.startswith(lines.PREFIX):
            line = name.removeprefix(lines.PREFIX)
            current[raw.start_thread_id()] = places.setdefault(line, len(places)) if line else None
            continue
        event = _describe(raw, origin)
        if raw.device_type() != torch.autograd.DeviceType.CPU:
            event |= {"kind": "gpu_annotation"} if raw.is_user_annotation() else _work(raw)
        elif node := operators.get((name, raw.correlation_id(), raw.start_ns())):
            event |= _operator(raw, node, shapes) | {"line": current.get(raw.start_thread_id())}
        events.append({key: value for key, value in event.items() if value is not None})
    return {"events": events, "lines": list(places), "has_shapes": shapes}


def _operators(roots: list[Any]) -> dict[Key, Any]:
    """Raw events do not say whether they are operators or CUDA calls, but the tree's nodes do."""
    found = {}
    pending = list(roots)
    while pending:
        node = pending.pop()
        pending += node.children
        # Most are the marks of lines, and reading a tag is slow.
        if not (name := node.name).startswith(lines.PREFIX) and node.tag == _TORCH_OP:
            found[name, node.correlation_id, node.start_time_ns] = node
    return found


def _describe(raw: Any, origin: int) -> Event:
    return {
        "kind": "runtime",
        "name": raw.name(),
        "start": raw.start_ns() - origin,
        "end": raw.end_ns() - origin,
        "id": raw.correlation_id(),
        "linked": raw.linked_correlation_id() or None,
        "thread": raw.start_thread_id(),
        "os_thread": raw.device_resource_id(),
    }


def _operator(raw: Any, node: Any, shapes: bool) -> Event:
    event = {
        "kind": "operator",
        "scope": raw.scope() or None,
        "sequence": raw.sequence_nr() if raw.sequence_nr() >= 0 else None,
        "forward_thread": raw.fwd_thread_id() or None,
        "asynchronous": raw.is_async() or raw.start_thread_id() != raw.end_thread_id() or None,
    }
    if raw.scope() == 0 and _is_registered(raw.name()):
        event["overload"] = (raw.overload_name() or "default") if _HAS_OVERLOADS else ""
    if shapes and (inputs := node.extra_fields.inputs):
        event["shapes"] = _each(inputs, lambda tensor: tensor.sizes)
        event["dtypes"] = _each(inputs, lambda tensor: str(tensor.dtype).removeprefix("torch."))
        event["strides"] = _each(
            inputs, lambda it: it.strides if it.layout == torch.strided else None
        )
        event["scalars"] = list(map(_integers, raw.concrete_inputs()))
    return event


def _integers(value: object) -> object:
    items = value if isinstance(value, list) else [value]
    return value if all(isinstance(item, int) for item in items) else None


@functools.cache
def _is_registered(name: str) -> bool:
    """Whether it is an operator of the dispatcher's, and not a mere range in torch's C++."""
    return "::" in name and " " not in name and bool(torch._C._jit_get_schemas_for_operator(name))


def _each(value: Any, describe: Any) -> Any:
    if isinstance(value, list):
        return [_each(inner, describe) for inner in value]
    return describe(value) if hasattr(value, "sizes") else None


def _work(raw: Any) -> Event:
    event: Event = {"kind": "gpu", "device": raw.device_index()}
    if _HAS_LAUNCHES and not torch.version.hip:
        given = json.loads("{" + raw.metadata_json() + "}")
        event["launch"] = {ours: given[key] for ours, key in _LAUNCH_FIELDS.items() if key in given}
    return event
