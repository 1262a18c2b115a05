"""Times `optrace analyze` on a 46 MB trace of torch.profiler, and HolisticTraceAnalysis (HTA)
while it only parses that trace.

The trace is made from a given one, whose events are repeated with new ids and later times.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

from growth import ROOT, measure

MOST_SHARE = 0.05
IDS = ["External id", "correlation", "Sequence number", "Ev Idx", "Record function id"]
# Its imports are not timed.
LOAD = """
import sys, time
from hta.common.trace import Trace
start = time.perf_counter()
Trace({0: "trace.json"}, sys.argv[1]).parse_traces()
print(time.perf_counter() - start)
"""


def moved(event: dict[str, Any], microseconds: int, ids: int, steps: int) -> dict[str, Any]:
    event = event | {"ts": event["ts"] + microseconds}
    if "id" in event:
        event["id"] += ids
    if args := event.get("args"):
        event["args"] = args | {key: args[key] + ids for key in IDS if args.get(key)}
    if event["name"].startswith("ProfilerStep#"):
        event["name"] = f"ProfilerStep#{int(event['name'].partition('#')[2]) + steps}"
    return event


def repeat(original: Path, megabytes: float, path: Path) -> int:
    """Writes a trace of about that size, and returns the number of its kernels."""
    data = original.read_bytes()
    trace = json.loads(gzip.decompress(data) if original.suffix == ".gz" else data)
    events = trace["traceEvents"]
    timed = [it for it in events if it["ph"] in "Xsf" and it.get("cat") != "Trace"]
    span = max(it["ts"] + it.get("dur", 0) for it in timed) - min(it["ts"] for it in timed)
    ids = max(it.get("args", {}).get(key, 0) for it in timed for key in IDS)
    steps = sum(it["name"].startswith("ProfilerStep#") for it in timed)
    copies = round(megabytes * 1e6 / len(json.dumps({"traceEvents": timed}, indent=1)))
    for copy in range(1, copies):
        events += [moved(it, copy * (int(span) + 1), copy * ids, copy * steps) for it in timed]
    path.write_text(json.dumps(trace, indent=1))
    return sum(str(it.get("cat")).lower() == "kernel" for it in events)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path, help="the trace to repeat, which may be gzipped")
    parser.add_argument("--hta", required=True, help="a Python with HolisticTraceAnalysis")
    parser.add_argument("--optrace", default=str(ROOT / "target/release/optrace"))
    parser.add_argument("--against", help="another build, which reads the trace in turn")
    parser.add_argument("--megabytes", type=float, default=46)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    builds = [os.path.abspath(it) for it in [options.optrace, options.against] if it]
    seconds: dict[str, list[float]] = {name: [] for name in [*builds, "HTA"]}
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        kernels = repeat(options.trace, options.megabytes, folder / "trace.json")
        size = (folder / "trace.json").stat().st_size / 1e6
        for _ in range(options.rounds):
            for build in builds:
                usage = measure(build, "analyze trace.json --format json", folder)
                seconds[build].append(usage.wall_seconds)
            load = [options.hta, "-c", LOAD, folder]
            printed = subprocess.run(load, capture_output=True, text=True, check=True).stdout
            seconds["HTA"].append(float(printed.split()[-1]))
        measure(builds[0], "analyze trace.json -o report.json", folder)
        report = json.loads((folder / "report.json").read_text())
    if report["ledger"]["kernels"] != kernels:
        sys.exit(f"expected {kernels} kernels: {report['ledger']}")
    print(f"{size:.0f} MB, {kernels:,} kernels, {len(report['findings'])} findings")
    shares = {it: median(each) / median(seconds["HTA"]) for it, each in seconds.items()}
    for name, each in seconds.items():
        spread = f"{min(each):.2f} to {max(each):.2f}"
        print(f"  {median(each):.2f} s ({spread}), or {shares[name]:.3f} of HTA's time  {name}")
    is_met = shares[builds[0]] <= MOST_SHARE
    print(f"at most {MOST_SHARE}: {'met' if is_met else 'MISSED'}")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
