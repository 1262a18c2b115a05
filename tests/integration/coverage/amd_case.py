"""Makes both sides of one case out of a real AMD trace: `amd_case.py TRACE NAME FOLDER`.

`entry.json` is the reference's entry. The CSV files are what rocprofv3 would list for the same
work. Of torch.profiler's trace it takes the forward pass, and joins by `External id` alone. Of
rocprofv3's JSON it takes kernel names, whose three real spellings go to the two sides.
"""

import csv
import gzip
import json
import sys
from pathlib import Path

KINDS = {"cpu_op": "operator", "cuda_runtime": "runtime", "kernel": "gpu", "gpu_memcpy": "gpu"}


def event(kind, name, start, end, own, linked=0):
    times = {"start": start, "end": end, "id": own, "linked": linked}
    rest = {"scope": 0, "sequence": -1, "forward_thread": 0, "asynchronous": False}
    return {"kind": kind, "name": name, "thread": 1, "os_thread": 1} | times | rest


def of_torch_profiler(raw):
    raw = [each for each in raw if each.get("cat") in KINDS]
    origin = min(each["ts"] for each in raw) - 1000
    backward = [each["ts"] for each in raw if each["name"].startswith("autograd::engine")]
    events = []
    for each in sorted(raw, key=lambda each: (each["ts"], -each["dur"])):
        start, kind = round((each["ts"] - origin) * 1000), KINDS[each["cat"]]
        times, operator = (
            (start, start + round(each["dur"] * 1000)),
            each["args"].get("External id", 0),
        )
        ids = [operator] if kind == "operator" else [each["args"]["correlation"], operator]
        if kind == "gpu" or each["ts"] < min(backward, default=float("inf")):
            events.append(event(kind, each["name"], *times, *ids))
    operators = {0} | {each["id"] for each in events if each["kind"] == "operator"}
    events = [each for each in events if each["linked"] in operators]
    for each in events:
        each["listed"] = "__amd_rocclr_copyBuffer" if "Memcpy" in each["name"] else each["name"]
    return events


def of_rocprofv3(symbols):
    symbols = [each for each in symbols[1::25] if "rocclr" not in each["kernel_name"]]
    events = [event("operator", "aten::mm", 10, 10**6, 1)]
    for number, symbol in enumerate(symbols, 20):
        raw = symbol["kernel_name"]
        # torch.profiler leaves a long symbol mangled.
        name = raw.removesuffix(".kd") if len(raw) > 1024 else symbol["formatted_kernel_name"]
        spellings = [raw, symbol["demangled_kernel_name"], symbol["formatted_kernel_name"]]
        events.append(event("runtime", "hipLaunchKernel", number, number + 1, number, 1))
        kernel = event("gpu", name, number + 1, number + 2, number, 1)
        events.append(kernel | {"listed": spellings[number % 3]})
    return events


def marker_rows(operators):
    stack = []
    for each in operators:
        stack = [*(outer for outer in stack if outer["end"] > each["start"]), each]
        names = "/".join(outer["name"].replace("/", "%2F") for outer in stack)
        text = f"{names}:#1@aten:0{'/#1@aten.nested:0' * (len(stack) - 1)}|torch"
        yield "MARKER_CORE_RANGE_API", text, 7, 7, each["id"], each["start"], each["end"]


def main(trace, name, folder):
    with gzip.open(trace) as file:
        trace = json.load(file)
    if "traceEvents" in trace:
        events = of_torch_profiler(trace["traceEvents"])
    else:
        events = of_rocprofv3(trace["rocprofiler-sdk-tool"][0]["kernel_symbols"])
    end = max(each["end"] for each in events) + 1
    case = event("operator", f"optrace.case {name}", 1, end, 10**9) | {"scope": 7}
    events.insert(0, case)
    Path(folder, "entry.json").write_text(
        json.dumps({"case": name, "done": True, "events": events})
    )

    times = "Correlation_Id,Start_Timestamp,End_Timestamp\n"
    with open(Path(folder, "7_marker_api_trace.csv"), "w") as file:
        file.write(f"Domain,Function,Process_Id,Thread_Id,{times}")
        csv.writer(file).writerows(marker_rows(it for it in events if it["kind"] == "operator"))
    with open(Path(folder, "7_kernel_trace.csv"), "w") as file:
        file.write(f"Dispatch_Id,Thread_Id,Kernel_Name,{times}")
        work = enumerate((each for each in events if each["kind"] == "gpu"), 1)
        csv.writer(file).writerows(
            (number, 7, it["listed"], it["linked"] or case["id"], it["start"], it["end"])
            for number, it in work
        )


main(*sys.argv[1:])
