"""Prints results as they come, and keeps them for the summary and the JSON file."""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

from costs.stats import Estimate

SCHEMA = 1


def say(text: str = "") -> None:
    print(text, flush=True)


def show(figure: Estimate, digits: int = 3, unit: str = "") -> str:
    text = f"{figure.value:.{digits}f}{unit}"
    if figure.low is None or figure.low == figure.high:
        return text
    return f"{text} ({figure.low:.{digits}f} to {figure.high:.{digits}f})"


def table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for first, *rest in rows:
        cells = (cell.rjust(width) for cell, width in zip(rest, widths[1:], strict=True))
        say("  ".join(["", first.ljust(widths[0]), *cells]).rstrip())


class Report:
    def __init__(self, file: Path | None) -> None:
        self.file = file
        self.lines: list[str] = []
        self.problems: list[str] = []
        self.targets: list[dict[str, Any]] = []
        self.raw: dict[str, Any] = {}

    def machine(self, description: str) -> None:
        if "machine" not in self.raw:
            self.keep("machine", description)
            say(description)

    def keep(self, key: str, figures: object) -> None:
        self.raw[key] = figures
        self.save()

    def problem(self, text: str) -> None:
        self.problems.append(text)
        say(f"PROBLEM: {text}")
        self.save()

    def target(self, side: str, what: str, figure: Estimate, most: float, unit: str = "") -> None:
        is_met = figure.value <= most
        line = f"{'met' if is_met else 'MISSED':6}  {side}: {what}: "
        line += f"{show(figure, 1 if unit else 3, unit)}; target {most:.3g}{unit}"
        if figure.low is not None and figure.high is not None and figure.low <= most < figure.high:
            line += ", which is inside the interval"
        numbers = {k: v for k, v in figure._asdict().items() if v is not None and math.isfinite(v)}
        self.targets.append({"side": side, "what": what, "most": most, "met": is_met} | numbers)
        self.lines.append(line)
        say(line)
        self.save()

    def save(self) -> None:
        if self.file:
            results = {"schema": SCHEMA, "targets": self.targets, "problems": self.problems}
            self.file.write_text(json.dumps(results | self.raw))

    def summarize(self) -> int:
        """Returns the exit status."""
        say("\n".join(["", "Targets", *self.lines]))
        for problem in self.problems:
            say(f"PROBLEM: {problem.splitlines()[0]}")
        if self.problems:
            say("The figures of a side with a problem do not count.")
            return 1
        return 0 if all(target["met"] for target in self.targets) else 3
