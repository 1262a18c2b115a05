"""Checks the findings of `optrace analyze` against faults that are planted in a model on the GPU.

It records each case of `slow_job.py`, and measures without a profiler what removing the fault
saves. The fault must be the first finding, at its line, with a gain within 20% of that. The healthy
case must have no finding of 5% of its step.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

CASES = ["input", "host_sync", "launch_bound", "host_code", "copy", "compile", "healthy"]
JOB = Path(__file__).resolve().with_name("slow_job.py")
MOST_ERROR = 0.2
LARGE_SHARE = 0.05


def record(optrace: str, folder: Path) -> None:
    """Leaves a recording of each case in `folder`, and what is right in `measured.json`."""
    folder.mkdir(parents=True)
    job = [sys.executable, str(JOB), str(folder / "lock")]
    recordings = [
        subprocess.Popen([optrace, "profile", "-o", str(folder / case), "--", *job, case])
        for case in CASES
    ]
    lines = {
        found[1]: f"{JOB.name}:{number}"
        for number, line in enumerate(JOB.read_text().splitlines(), 1)
        if (found := re.search(r"# planted: (\w+)", line))
    }
    measured = subprocess.run(job, stdout=subprocess.PIPE, text=True).stdout.splitlines()
    rows = [row | {"location": lines.get(row["case"])} for row in map(json.loads, measured)]
    (folder / "measured.json").write_text(json.dumps(rows, indent=1) + "\n")
    for recording in recordings:
        recording.wait()


def judge(optrace: str, folder: Path, right: dict[str, Any]) -> bool:
    """Prints the case's row of the table."""
    command = [optrace, "analyze", str(folder / right["case"]), "--format", "json"]
    report = json.loads(subprocess.check_output(command))
    first: Any = [*report["findings"], {"cause": "none", "location": None, "gain_ns": 0}][0]
    saved, gain = right["slow_ns"] - right["fixed_ns"], first["gain_ns"]
    if right["case"] == "healthy":
        passes, error = gain < LARGE_SHARE * right["slow_ns"], ""
    else:
        is_named = (first["cause"], first["location"]) == (right["case"], right["location"])
        passes = is_named and abs(gain - saved) <= MOST_ERROR * saved
        error = f"{gain / saved - 1:+.0%}"
    times = [right["slow_ns"], report["steps"]["median_ns"], saved, gain]
    cells = [right["case"], *(f"{ns / 1e6:.1f}" for ns in times), error]
    cells += [f"{first['cause']} at {first['location']}", "pass" if passes else "FAIL"]
    print("|", " | ".join(cells), "|")
    return bool(passes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new one, or an earlier run's to judge again")
    parser.add_argument("--optrace", default="optrace")
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        record(arguments.optrace, arguments.folder)
    rows = json.loads((arguments.folder / "measured.json").read_text())
    print("| Case | Step, ms | Recorded, ms | Saved, ms | Gain, ms | Error | First finding | |")
    results = [judge(arguments.optrace, arguments.folder, row) for row in rows]
    return int(len(results) < len(CASES) or not all(results))


if __name__ == "__main__":
    sys.exit(main())
