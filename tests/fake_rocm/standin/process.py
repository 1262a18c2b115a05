"""A profiled process at its end: its settings and its records."""

import json
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from . import counters

CPU, GPU = 0, 1
PRODUCT = "AMD Instinct stand-in"
GRID, WORKGROUP = 1024, 256


@dataclass
class Record:
    kind: str
    tid: int
    id: int
    start: int
    end: int
    name: str
    text: str = ""
    """A marker's message, or a kernel's symbol."""
    parent: int = 0
    number: int = 0
    traced: bool = False
    counted: bool = False
    size: int = 0

    @property
    def source_and_destination(self) -> tuple[int, int]:
        return (CPU, GPU) if self.name.endswith("TO_DEVICE") else (GPU, CPU)


class Process:
    def __init__(self, pid: int, spool: Path) -> None:
        def words(name: str) -> list[str]:
            return (
                Path(f"/proc/{pid}/{name}").read_bytes().decode(errors="replace").split("\0")[:-1]
            )

        self.pid = pid
        self.ppid = int(spool.name.split("-")[0])
        self.command = words("cmdline")
        self.environment = dict(word.split("=", 1) for word in words("environ") if "=" in word)
        self.release = self.environment["STANDIN_RELEASE"]
        self.fault = self.environment.get("FAKE_ROCM_FAULT", "")
        groups = (self.setting("COUNTERS") or self.setting("COUNTER_GROUPS")).splitlines()
        self.groups = [counters.known(counters.names_in(group)) for group in groups]
        self.counters = counters.known(counters.names_in(" ".join(groups).replace("pmc:", "")))
        lines = spool.read_bytes().splitlines()
        self.records = [Record(**json.loads(line.decode(errors="replace"))) for line in lines]
        if self.fault == "partial-rows":
            self.records = self.of("marker", "control")
        if self.fault == "last-kernel":
            self.records.remove(self.of("dispatch")[-1])

    def setting(self, name: str) -> str:
        return self.environment.get(f"ROCPROF_{name}", "")

    def of(self, *kinds: str) -> list[Record]:
        return [record for record in self.records if record.kind in kinds]

    @cached_property
    def traced(self) -> list[Record]:
        return [dispatch for dispatch in self.of("dispatch") if dispatch.traced]

    @cached_property
    def counted(self) -> list[Record]:
        wanted = self.setting("KERNEL_FILTER_INCLUDE_REGEX")
        unwanted = self.setting("KERNEL_FILTER_EXCLUDE_REGEX") or "$^"
        return [
            dispatch
            for dispatch in self.of("dispatch")
            if dispatch.counted and self.counters
            if re.search(wanted, dispatch.name) and not re.search(unwanted, dispatch.name)
        ]

    @cached_property
    def readings(self) -> list[tuple[Record, counters.Counter]]:
        """Each kernel that is counted has the group whose turn it is."""
        interval = int(self.setting("COUNTER_GROUPS_INTERVAL") or 1)
        return [
            (dispatch, counter)
            for index, dispatch in enumerate(self.counted)
            for counter in self.groups[index // interval % len(self.groups)]
        ]

    @cached_property
    def kernel_ids(self) -> dict[str, int]:
        symbols = dict.fromkeys(dispatch.text for dispatch in self.of("dispatch"))
        return {symbol: number for number, symbol in enumerate(symbols, 1)}

    def kernel_name(self, dispatch: Record) -> str:
        return dispatch.text if self.setting("DEMANGLE_KERNELS") == "0" else dispatch.name

    def value(self, counter: counters.Counter, dispatch: Record) -> float:
        return 0 if self.fault == "no-permission" else counter.value(dispatch.end - dispatch.start)

    def category(self, call: Record) -> str:
        old, new = {
            "marker": ("MARKER_CORE_API", "MARKER_CORE_RANGE_API"),
            "control": ("MARKER_CONTROL_API", "MARKER_CONTROL_API"),
            "hip": ("HIP_RUNTIME_API", "HIP_RUNTIME_API_EXT"),
        }[call.kind]
        return old if self.release == "6.4" else new

    def output(self, ending: str) -> Path:
        """The path of a file, with its folder made and any earlier file deleted."""
        name = self.setting("OUTPUT_FILE_NAME") or "%hostname%/%pid%"
        path = Path(self.expand(os.path.join(self.setting("OUTPUT_PATH"), f"{name}_{ending}")))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        return path

    def expand(self, text: str) -> str:
        def first(names: str, default: str) -> str:
            return next(filter(None, map(self.environment.get, names.split())), default)

        keys = {
            "pid": str(self.pid),
            "ppid": str(self.ppid),
            "hostname": os.uname().nodename,
            "cwd": os.getcwd(),
            "tag": os.path.basename(self.command[0]),
            "job": first("SLURM_JOB_ID", "0"),
            "rank": first("SLURM_PROCID OMPI_COMM_WORLD_RANK PMI_RANK MPI_RANK", "0"),
            "size": first("SLURM_NPROCS OMPI_COMM_WORLD_SIZE PMI_SIZE MPI_SIZE", "1"),
        }
        for key, value in keys.items():
            text = text.replace(f"%{key}%", value).replace(f"{{{key}}}", value)
        for key in ("pid", "job", "rank", "size"):
            text = text.replace(f"%{key[0]}", keys[key])
        return re.sub(r"%env\{(\w+)\}%", lambda found: first(found[1], ""), text)
