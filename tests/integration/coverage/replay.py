#!/usr/bin/env python3
"""Stands in for a Python with torch and a GPU, by replaying golden/measured-rounds.

It starts in milliseconds, so tests of what the harness does with its processes can start many.
`replay.py profile OUT COMMAND...` stands in for the profiler in the same way.
"""

import gzip
import json
import sqlite3
import subprocess
import sys
from pathlib import Path

RECORDING = Path(__file__).parents[3] / "golden/measured-rounds"


def read(file: Path) -> bytes:
    return gzip.decompress(file.read_bytes())


def attempts_with(cases: list[str]) -> list[Path]:
    """Every attempt has the probes, so the first will do if there is no other case."""
    attempts = sorted(RECORDING.glob("attempts/*"))
    held = [json.loads(read(attempt / "attempt.json.gz"))["cases"] for attempt in attempts]
    wanted = [any(case["name"] in cases for case in its_cases) for its_cases in held]
    return [attempt for attempt, it in zip(attempts, wanted, strict=True) if it] or attempts[:1]


def discover(output: str) -> None:
    plan = json.loads(read(RECORDING / "plan.json.gz"))
    facts = {key: plan[key] for key in ("python", "torch", "gpu", "driver")} | {"rocm": False}
    for key, kind in (("gpu_overloads", "aten"), ("structural", "structural")):
        facts[key] = [case["name"] for case in plan["cases"] if case["kind"] == kind]
    for key in ("cpu_overloads", "composite_overloads", "scenarios", "need_a_gpu"):
        facts[key] = []
    Path(output).write_text(json.dumps(facts))


def run(log: Path, cases: list[str]) -> None:
    last_lines = {}
    for attempt in attempts_with(cases):
        for line in read(attempt / f"{log.name}.gz").decode().splitlines():
            last_lines[json.loads(line)["case"]] = line
    with log.open("w") as file:
        for case in filter(last_lines.__contains__, cases):
            print(json.dumps({"case": case, "done": False}), file=file, flush=True)
            print(last_lines[case], file=file, flush=True)


def hide_probes(file: Path) -> None:
    with sqlite3.connect(file) as database:
        (suffix,) = database.execute("SELECT value FROM rocpd_metadata WHERE tag = 'uuid'")
        change = "extdata = replace(extdata, 'optrace.case probe', 'hidden')"
        database.execute(f"UPDATE rocpd_event{suffix[0]} SET {change}")


def profile(out: Path, command: list[str]) -> None:
    status = subprocess.call(command)
    for index, attempt in enumerate(attempts_with(command)):
        file = out / f"{index}.db"
        file.write_bytes(read(attempt / "profile/results.db.gz"))
        if index > 0:
            hide_probes(file)
    sys.exit(status if status >= 0 else 128 - status)


def serve(script: str) -> None:
    """The real server forks, and each child replays."""
    sys.path.insert(0, str(Path(script).parent))
    from optrace_coverage import server

    request = server.next_child(load=lambda **_: None)
    main(request["words"])
    server.leave(request)


def main(words: list[str]) -> None:
    match words:
        case ["-c", _]:
            pass  # the harness asks whether this Python has torch
        case [script] if script.endswith("coverage_server.py"):
            serve(script)
        case ["-m", "optrace_coverage.discover", output]:
            discover(output)
        case ["profile", out, *command]:
            profile(Path(out), command)
        case [_, "--log", log, *cases]:
            run(Path(log), cases)
        case _:
            sys.exit(f"the recording has no answer to {words}")


main(sys.argv[1:])
