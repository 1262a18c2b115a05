"""Writes what rocprof-compute would have of a database: `tables.py DATABASE FOLDER LAYOUT`.

It hears no user's range and no TorchScript function, wraps `Tensor.sum` but not
`torch.autograd.backward`, and lists a copy on the device as one of HIP's kernels.
"""

import csv
import json
import re
import sqlite3
import sys
from pathlib import Path

UNHEARD = re.compile(
    r"optrace\.|roctx |Optimizer\.step#|nccl:|gloo:|gate$|torch\.autograd\.backward$"
)
WRAPPER = ("torch.Tensor.sum", "1@structural.py:1")
MARKERS = "Domain Function Process_Id Thread_Id Correlation_Id GUID Start_Timestamp End_Timestamp"
COUNTERS = (
    "GUID Correlation_Id Dispatch_ID Kernel_Name Start_Timestamp End_Timestamp "
    "Counter_Name Counter_Value"
)
RANGES = """SELECT extdata, tid, stack_id, parent_stack_id, start, end FROM regions
    WHERE category LIKE 'MARKER%' ORDER BY start"""
WORK = """SELECT stack_id, name, start, end FROM kernels UNION ALL
    SELECT stack_id, '__amd_rocclr_copyBuffer', start, end FROM memory_copies
    WHERE name LIKE '%DEVICE_TO_DEVICE'"""


def frames_of(message):
    names, contexts = message.rsplit("|", 1)[0].split(":#", 1)
    return list(zip(names.split("/"), contexts.split("/#"), strict=True))


def wire(frames):
    names, contexts = zip(*frames, strict=True)
    first = contexts[0].replace("@aten.nested:0", "@aten:0")
    rest = [context.replace("@aten:0", "@aten.nested:0") for context in contexts[1:]]
    return f"{'/'.join(names)}:#{'/#'.join([first, *rest])}"


def flat(frames):
    """Its own frame alone, as AMD's later releases write it."""
    name, context = frames[-1]
    place, number, scope = context.split("@", 1)[1], "n/a", "n/a"
    if place.endswith(":0"):
        scope = "BACKWARD_FUNCTION" if place.startswith("autograd") else "FUNCTION"
        place, number = "n/a", 7 if place == "autograd.bwd:0" else "n/a"
    return f"{name}:{place}|seqNr={number}|tid=1|ftid=0|ltid=n/a|scope={scope}|args=()"


def markers(ranges, plain, wire):
    """The rows, as (text, thread, id, start, end), and the id that each range's kernels get."""
    rows, owners = [], {}
    for extdata, thread, own, parent, start, end in ranges:
        frames = frames_of(json.loads(extdata)["message"])
        name, owners[own] = frames[-1][0], own
        heard = [frame for frame in frames if not UNHEARD.match(frame[0])]
        if name.startswith(f"{plain}optrace."):
            rows.append((name.removeprefix(plain), thread, own, start, end))
        elif UNHEARD.match(name):
            owners[own] = owners.get(parent, 0)
        else:
            if heard[0][0] == "aten::sum":
                if len(heard) == 1:
                    rows.append((wire([WRAPPER]), thread, own + 10**9, start - 1, end + 1))
                heard.insert(0, WRAPPER)
            rows.append((wire(heard), thread, own, start, end))
    return rows, owners


def write(database, folder, layout, plain=""):
    connection = sqlite3.connect(database)
    ranges, owners = markers(connection.execute(RANGES), plain, flat if layout == "flat" else wire)
    is_rocpd = layout != "csv"
    start = folder / ("ml_api_trace_pmc_perf_0" if is_rocpd else "pmc_perf_0/ml_api_trace_77")
    start.parent.mkdir(exist_ok=True)

    def table(path, columns, rows):
        with open(path, "w", newline="") as file:
            wanted = [name for name in columns.split() if is_rocpd or name != "GUID"]
            writer = csv.DictWriter(file, wanted, extrasaction="ignore")
            writer.writeheader()
            writer.writerows(dict(zip(columns.split(), row, strict=True)) for row in rows)

    def marker(text, thread, own, *times):
        arguments, backend = ("|args=(f32[4])" if is_rocpd else "", "torch")
        if ":#" not in text:
            arguments, backend = "", "unknown"
        return "MARKER_CORE_RANGE_API", text + arguments, 77, thread, own, "a-1", *times, backend

    counters = [
        ("a-1", owners[own], number, name, begin, end, counter, 1)
        for number, (own, name, begin, end) in enumerate(connection.execute(WORK))
        for counter in ("SQ_WAVES", "GRBM_COUNT")
    ]
    table(f"{start}_marker_api_trace.csv", f"{MARKERS} Backend", [marker(*it) for it in ranges])
    table(f"{start}_counter_collection.csv", COUNTERS, counters)
    table(folder / "results_pmc_perf_0.csv", COUNTERS, counters)


if __name__ == "__main__":
    write(sys.argv[1], Path(sys.argv[2]), sys.argv[3])
