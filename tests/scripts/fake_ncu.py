"""Stands in for ncu. It reports a kernel in each `aten::mm` and `c10d::` operator that optrace has
stored, and the kernel NAME in each range `launch NAME`.

A kernel that waits for another GPU hangs ncu, unless it is filtered out. A hang is status 124 here.
Kernel N, from 1, takes N us, moves 1000 bytes, and hits the cache 10 N percent of the time.
Of its four lookups of sectors, three hit.
FAKE_NCU names a failure: `no-gpu`, `denied`, `cut` or `silent`.
"""

import contextlib
import glob
import itertools
import os
import pathlib
import re
import signal
import sqlite3
import subprocess
import sys
import time

FIELDS = "PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"
UNITS = {"gpu__time_duration.sum": "ns", "dram__bytes.sum": "byte", "lts__hit_rate.pct": "%"}
MEMORY = ["dram__bytes_read", "dram__bytes_write", "lts__t_sectors_lookup_hit"]
UNITS |= {f"{name}.sum": "" for name in [*MEMORY, "lts__t_sectors_lookup_miss"]}
RANGES = """SELECT pid, tid, start, json_extract(extdata, '$.message'),
    json_extract(extdata, '$.passed_over') FROM regions ORDER BY start"""
SYMBOLS = {"aten::mm": "_Z4gemmPf", "c10d::allreduce_": "_Z5waitsPf"}
FINISHED = "SELECT 1 FROM rocpd_metadata WHERE tag = 'optrace.dropped'"
fault = os.environ.get("FAKE_NCU")


def ranges(output):
    for _ in range(600):
        for file in glob.glob(glob.escape(str(output)) + "/*.db"):
            with (
                contextlib.suppress(sqlite3.Error),
                contextlib.closing(sqlite3.connect(file)) as db,
            ):
                if db.execute(FINISHED).fetchall():
                    return db.execute(RANGES).fetchall()
        time.sleep(0.05)
    sys.exit("no database was finished")


def kernels(output, flags):
    wanted = flags.get("--kernel-name", "").removeprefix("regex:")
    excluded = [value for flag, value in itertools.pairwise(sys.argv) if flag == "--nvtx-exclude"]
    unwanted = excluded[0].removeprefix("regex:").removesuffix("/")
    for pid, tid, start, text, is_passed_over in ranges(output):
        if is_passed_over and "optrace@passed_over/" in excluded:
            continue
        name = text.split(":#")[0].split("/")[-1]
        symbol = name.removeprefix("launch ") if name.startswith("launch ") else SYMBOLS.get(name)
        if symbol and re.search(wanted, symbol) and not re.fullmatch(unwanted, text):
            if "waits" in symbol:
                print(f"ncu hangs in {symbol}", file=sys.stderr)
                sys.exit(124)
            yield pid, tid, start, text, symbol


def report(flags):
    log, metrics = pathlib.Path(flags["--log-file"]), flags["--metrics"].split(",")
    assert pathlib.Path(flags["--export"]).parent == log.parent
    assert log.parent.stat().st_mode & 0o077 == 0
    names = [name for name in UNITS if name in metrics or name.split(".")[0] in metrics]
    head = ["ID", "Process ID", f"thread Domain:Push/Pop_Range:{FIELDS}", "Kernel Name", "Stream"]
    rows = [[*head, "Block Size", "Grid Size", *names], [""] * 7 + [UNITS[name] for name in names]]
    for n, (pid, tid, start, text, symbol) in enumerate(kernels(log.parent.parent, flags), 1):
        ours = f'""<default domain>:{text}:Uint64:{start}:none:none:ASCII:{text}""'
        stack = f'{tid}  {ours}  ""<default domain>:own:Uint64:1:none:none:ASCII:own"" '
        values = dict(
            zip(UNITS, [f"{1000 * n:,}", "1,000", f"{10 * n}.00", 600, 400, 3, 1], strict=True)
        )
        launch = [n - 1, pid, stack, symbol, 7, "(32, 1, 1)", "(2, 3, 1)"]
        rows.append(launch + [values[name] for name in names])
    text = "".join(",".join(f'"{cell}"' for cell in row) + "\n" for row in rows)
    log.write_text(text[:-20] if fault == "cut" else text)


if sys.argv[1] == "--version":
    print("Version 1.0 (stand-in)")
elif sys.argv[1:] == ["printenv", "NV_COMPUTE_PROFILER_PERFWORKS_DIR"]:
    print(f"{os.path.dirname(__file__)}\n==WARNING== No kernels were profiled.")
elif sys.argv[1] == "--help":
    print("--forward-signals")
elif sys.argv[1] == "--query-metrics":
    if fault in ("no-gpu", "denied"):
        print("==ERROR== ERR_NVGPUCTRPERM - no access" if fault == "denied" else "No devices")
        sys.exit(1)
    print("\n".join(f"{name.split('.')[0]}   Counter" for name in UNITS))
elif sys.argv[1] == "--query-metrics-collection":
    print("launch__grid_size" if sys.argv[2] == "launch" else "inst_executed")
elif sys.argv[1] == "--query-metrics-mode":
    print("\n".join(name for name in UNITS if name.split(".")[0] in sys.argv[4].split(",")))
else:
    end = sys.argv.index("--log-file") + 2
    flags = dict(zip(sys.argv[: end - 1], sys.argv[1:end], strict=True))
    assert flags["--clock-control"] == "none" and "CUDA_INJECTION64_PATH" not in os.environ
    if "--forward-signals" in flags:
        signal.signal(signal.SIGTERM, lambda number, _: command.send_signal(number))
    command = subprocess.Popen(sys.argv[end:])
    status = command.wait()
    if fault != "silent":
        report(flags)
    sys.exit(status)
