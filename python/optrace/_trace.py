"""Lays out the JSON of `optrace analyze` as tables. docs/python.md describes their columns."""

import json
import os
import warnings
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from optrace import _program
from optrace._table import Row, Table

_PHASES = ("input", "forward", "backward", "optimizer", "other")
_GPU_USES = ("compute", "communication", "copy", "idle")
_DEVICE = ("rank", "pid", "gpu")


class PartialTraceWarning(UserWarning):
    """The trace lacks records, or a file was passed over."""


class Trace:
    """What `optrace analyze` says of a trace. Times are in nanoseconds.

    As the last value of a notebook's cell, it shows its page.
    """

    steps: Table
    """Each step of each rank, with the split of its wall time."""
    findings: Table
    """Why a step is slow, the largest gain first."""
    layers: Table
    """Each layer's time in each phase, with that of its sublayers."""
    operators: Table
    """Each path of ranges, with the GPU work at and below it."""
    kernels: Table
    """The kernels by name, the longest in all first."""
    host_syncs: Table
    """Each line at which the host has waited for a GPU, and how often."""
    memory: Table
    """Who holds each device's memory at its peak. It is empty without `--memory`."""
    ledger: dict[str, Any]
    """The totals, and whether any records are missing."""
    report: dict[str, Any]
    """All that `optrace analyze --format json` gives."""

    def __init__(self, words: Sequence[str]) -> None:
        """Use `load` to make one."""
        self._words = words
        self.report = report = json.loads(self._analyze("json"))
        self.ledger = report["ledger"]
        splits = [f"{name}_ns" for name in (*_PHASES, *_GPU_USES)]
        self.steps = Table(
            map(_step, report["steps"]["each"]), ["rank", "index", "warmup", "wall_ns", *splits]
        )
        self.findings = Table(
            report["findings"], ["cause", "gain_ns", "location", "layer", "rank", "text", "advice"]
        )
        figures = [f"{phase}_{it}" for phase in _PHASES for it in ("kernels", "gpu_ns", "host_ns")]
        self.layers = Table(map(_flat, report["layers"]), ["layer", *figures])
        self.operators = Table(
            map(_operator, report["operators"]),
            ["name", "path", "depth", "calls", "kernels", "gpu_ns", "host_ns"],
        )
        kernels = zip(report["kernels"], report["kernel_details"], strict=True)
        self.kernels = Table(
            (_flat(totals | details) for totals, details in kernels),
            ["name", "calls", "total_ns", "mean_ns", "min_ns", "max_ns"],
        )
        self.host_syncs = Table(report["host_syncs"], ["name", "location", "calls"])
        self.memory = Table(
            (row for device in report["memory"]["devices"] for row in _holders(device)),
            [*_DEVICE, "kind", "layer", "operator", "location", "blocks", "bytes"],
        )

    def text(self) -> str:
        """Reads the files again, and gives the first screen of `optrace analyze`."""
        return self._analyze("text")

    def html(self) -> str:
        """Reads the files again, and gives the page, which is one whole HTML file."""
        return self._analyze("html")

    def __repr__(self) -> str:
        tables = ("steps", "findings", "layers", "operators", "kernels", "host_syncs", "memory")
        sizes = ", ".join(f"{name}: {len(getattr(self, name))}" for name in tables)
        return f"<optrace.Trace with the tables {sizes}>"

    def _repr_html_(self) -> str:
        # The page's links to its own parts would otherwise lead to the notebook's address.
        page = self.html().replace("<head>", '<head><base href="about:srcdoc">', 1)
        return (
            f'<iframe sandbox="allow-scripts" srcdoc="{escape(page)}" title="optrace"'
            ' style="width: 100%; height: 800px; border: 0"></iframe>'
        )

    def _analyze(self, form: str) -> str:
        return _program.run(["analyze", f"--format={form}", *self._words])


def load(
    path: str | os.PathLike[str],
    *more: str | os.PathLike[str],
    step: str | None = None,
    steps: str | int | None = None,
    rank: int | Iterable[int] = (),
    operator: str | Iterable[str] = (),
    layer: str | Iterable[str] = (),
    kernel: str | Iterable[str] = (),
) -> Trace:
    """Analyses files or folders as one trace. The keywords are the filters of `optrace analyze`.

    It raises `Error` if optrace refuses them, and warns if the trace is partial.
    """
    filters: dict[str, object] = {"step": step, "steps": steps, "rank": rank}
    filters |= {"operator": operator, "layer": layer, "kernel": kernel}
    words = [f"--{name}={value}" for name, given in filters.items() for value in _each(given)]
    trace = Trace([*words, *(os.path.abspath(os.path.expanduser(it)) for it in (path, *more))])
    ledger = trace.ledger
    gaps = [*ledger["problems"], *(f"skipped {note}" for note in ledger["skipped"])]
    if ledger["dropped"]:
        gaps.append(f"records dropped: {ledger['dropped']}")
    if gaps:
        warnings.warn("; ".join(gaps), PartialTraceWarning, stacklevel=2)
    for text in ledger["warnings"]:
        warnings.warn(text, stacklevel=2)
    return trace


def _each(given: object) -> list[object]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _flat(entry: Row) -> Row:
    """`{"forward": {"gpu_ns": 1}}` becomes `{"forward_gpu_ns": 1}`."""
    row: Row = {}
    for name, value in entry.items():
        if isinstance(value, dict):
            row.update((f"{name}_{inner}", part) for inner, part in value.items())
        else:
            row[name] = value
    return row


def _step(entry: Row) -> Row:
    row = dict(entry)
    splits = row.pop("phases") | (row.pop("gpu") or {})
    return row | {f"{name}_ns": ns for name, ns in splits.items()}


def _operator(entry: Row) -> Row:
    row, path = _flat(entry), entry["path"]
    del row["own_kernels"]
    return row | {"name": path[-1], "path": "/".join(path), "depth": len(path) - 1}


def _holders(device: Row) -> list[Row]:
    return [{name: device[name] for name in _DEVICE} | it for it in device["peak"]["holders"]]
