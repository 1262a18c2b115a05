"""Whether optrace recorded everything: each turn's records against a reference's counts."""

from __future__ import annotations

import bisect
import json
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from costs.plan import KERNELS, MARGIN_SECONDS, MODULES, OPERATOR_PREFIXES

MARGIN = int(MARGIN_SECONDS * 1e9)


class Turn(NamedTuple):
    name: str
    began: int
    ended: int
    expected: dict[str, int]


def times(tally: dict[str, int], steps: int) -> dict[str, int]:
    return {key: count * steps for key, count in tally.items()}


def operators(tally: dict[str, int]) -> int:
    return sum(count for key, count in tally.items() if key.startswith(OPERATOR_PREFIXES))


def open_database(output: Path) -> closing[sqlite3.Connection]:
    files = list(output.glob("*.db"))
    if len(files) != 1:
        raise sqlite3.DataError(f"there are {len(files)} databases, not one")
    return closing(sqlite3.connect(f"{files[0].as_uri()}?mode=ro", uri=True))


def admitted_losses(database: sqlite3.Connection) -> list[str]:
    rows = database.execute("SELECT tag, value FROM rocpd_metadata").fetchall()
    found = [f"the trace is partial: {value}" for tag, value in rows if tag == "optrace.problem"]
    for tag, wanted in [("optrace.dropped", "0"), ("optrace.tier", "c++")]:
        if (value := dict(rows).get(tag)) != wanted:
            found.append(f"{tag} is {value}, not {wanted}")
    return found


def tally_turns(database: sqlite3.Connection, turns: list[Turn]) -> list[Counter[str]]:
    """`turns` are in order of time."""
    starts = [turn.began - MARGIN for turn in turns]
    tallies: list[Counter[str]] = [Counter() for _ in turns]

    def note(time: int, key: str) -> None:
        index = bisect.bisect(starts, time) - 1
        if index >= 0 and time <= turns[index].ended + MARGIN:
            tallies[index][key] += 1

    for (time,) in database.execute("SELECT start FROM rocpd_kernel_dispatch"):
        note(time, KERNELS)
    markers = "SELECT start, json_extract(extdata, '$.message') FROM regions"
    for time, marker in database.execute(markers):
        name = (marker or "").partition(":#")[0].rpartition("/")[2]
        if name.startswith(OPERATOR_PREFIXES):
            note(time, name)
        elif name.startswith("nn.Module."):
            note(time, MODULES)
    return tallies


def differences(turn: Turn, found: Counter[str]) -> list[str]:
    expected = Counter(turn.expected)
    if expected.total() == 0:
        return [f"{turn.name}: there is no reference"]
    keys = sorted(key for key in expected | found if found[key] != expected[key])
    wrong = [f"{found[key]} {key}, not {expected[key]}" for key in keys]
    return [f"{turn.name}: {'; '.join(wrong[:4])}"] if wrong else []


def check(executable: str, output: Path, turns: list[Turn]) -> list[str]:
    """All that is wrong with the trace in `output`."""
    if any(output.glob("*/process.parquet")):
        stored, output = output, output.with_name("exported")
        export = [executable, "export", str(stored), "--format", "rocpd"]
        output.mkdir()
        subprocess.run([*export, "-o", output / "results.db"], check=True)
    analyze = [executable, "analyze", str(output), "--format", "json"]
    with subprocess.Popen(analyze, stdout=subprocess.PIPE) as analysis:
        try:
            with open_database(output) as database:
                found = admitted_losses(database)
                for turn, tally in zip(turns, tally_turns(database, turns), strict=True):
                    found += differences(turn, tally)
        except sqlite3.Error as error:
            found = [f"cannot read the trace: {error}"]
        text, _ = analysis.communicate()
    if analysis.returncode != 0:
        return [*found, f"analyze ended with status {analysis.returncode}"]
    ledger = json.loads(text)["ledger"]
    keys = ["unattributed", "missing_kernels", "untimed", "partial"]
    return found + [f"the ledger has {key}: {ledger[key]}" for key in keys if ledger[key]]


def describe(side: str, faults: list[str]) -> str:
    head = f"{side} did not record everything (faults: {len(faults)})"
    return "\n    ".join([head, *faults[:: -(-len(faults) // 6)]])
