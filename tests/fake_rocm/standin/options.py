"""The flags of each release of rocprofv3, as far as the stand-in plays them."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

RELEASES = ("6.4", "7.0", "7.2", "7.13", "10.0")
FAULTS = (
    "no-output partial-file partial-rows last-kernel exit exit-late clash no-gpu no-permission"
).split()


class Turns(NamedTuple):
    """One run's groups of counters. Each is collected for `interval` kernels, and then the next."""

    groups: list[list[str]]
    interval: int = 1


def fatal(message: str) -> NoReturn:
    sys.exit(f"Fatal error: {message}")


def truth(word: str) -> bool:
    if word.lower() not in "y yes t true on 1 n no f false off 0".split():
        raise ValueError(word)
    return word.lower() in "y yes t true on 1".split()


def parse(words: list[str], release: str) -> tuple[argparse.Namespace, list[str]]:
    """The flags, and the command after `--`."""
    new = release != "6.4"
    parser = argparse.ArgumentParser(
        "rocprofv3", description=f"A stand-in for ROCm {release}'s", allow_abbrev=False
    )
    add = parser.add_argument
    switches = [
        "--marker-trace",
        "--kernel-trace",
        "--memory-copy-trace",
        "--memory-allocation-trace",
        "--hip-trace",
        "--hip-runtime-trace",
        "-r --runtime-trace",
        "-s --sys-trace",
        "-L --list-avail",
        "-M --mangled-kernels",
    ]
    if new:
        switches += ["--disable-signal-handlers", "--selected-regions"]
        add("-v", "--version", action="store_true")
    for switch in switches:
        add(*switch.split(), nargs="?", const=True, type=truth, metavar="BOOL")
    add("-i", "--input", type=Path)
    add("-o", "--output-file", default=os.environ.get("ROCPROF_OUTPUT_FILE_NAME"))
    add("-d", "--output-directory", default=os.environ.get("ROCPROF_OUTPUT_PATH"))
    add(
        *["-f"] * new,
        "--output-format",
        nargs="+",
        type=str.lower,
        choices=["csv", "json", "pftrace", "otf2"] + ["rocpd"] * new,
        default=["rocpd" if new else "csv"],
    )
    add("--log-level", type=str.lower, choices="fatal error warning info trace env".split())
    add("--pmc", nargs="*", action="append")
    add("--kernel-include-regex")
    add("--kernel-exclude-regex")
    parser.set_defaults(version=False, disable_signal_handlers=None, selected_regions=None)
    cut = words.index("--") if "--" in words else len(words)
    return parser.parse_args(words[:cut]), words[cut + 1 :]


def is_at_least(release: str, first: str) -> bool:
    return RELEASES.index(release) >= RELEASES.index(first)


def turns(job: dict[str, Any], release: str) -> Turns:
    if "pmc_groups" not in job or release == "6.4":
        return Turns([job.get("pmc", [])])
    if "pmc" in job:
        fatal("Cannot specify both --pmc and (input file) pmc_groups")
    return Turns(job["pmc_groups"], job.get("pmc_group_interval") or 1)


def passes(flags: argparse.Namespace, release: str) -> list[tuple[str, Turns]]:
    """Each run's subfolder and counters."""
    groups = flags.pmc or [[]]
    if flags.input is None:
        if is_at_least(release, "7.13") and len(groups) > 1:
            return [(f"pass_{number}", Turns([group])) for number, group in enumerate(groups, 1)]
        return [("", Turns(groups[-1:]))]
    if flags.pmc:
        fatal("conflicting value for pmc")
    if flags.input.suffix == ".txt":
        lines = [line.split("#")[0].strip() for line in flags.input.read_text().splitlines()]
        folder, runs = "pmc", [Turns([it[4:].split()]) for it in lines if it.startswith("pmc:")]
    elif flags.input.suffix == ".json":
        jobs = json.loads(flags.input.read_text())["jobs"]
        folder, runs = "pass", [turns(job, release) for job in jobs]
        if len(jobs) == 1 and "pmc" not in jobs[0]:
            return [("", runs[0])]
    else:
        fatal(f"the stand-in reads only .txt and .json input, not '{flags.input}'")
    return [(f"{folder}_{number}", run) for number, run in enumerate(runs, 1)]
