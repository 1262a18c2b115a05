"""What the workload says of the case that is running. The judge holds the profiler to it."""

from __future__ import annotations

import functools
import time
from typing import Any

Report = dict[str, Any]

report: Report = {}
# The clock of rocpd's times.
clock = functools.partial(time.clock_gettime_ns, time.CLOCK_BOOTTIME)


def add(key: str, value: object) -> None:
    report.setdefault(key, []).append(value)
