"""`write.py PID SPOOL` turns the spool of a process that is ending into its output files.

A status other than 0 becomes that process's own; ABORT makes it abort.
"""

import os
import sys
import time
from pathlib import Path

from standin import database, tables
from standin.process import Process

ABORT = 134


def main(pid: int, spool: Path) -> int:
    process = Process(pid, spool)
    spool.unlink()
    if process.fault == "no-output":
        return 0
    formats = process.setting("OUTPUT_FORMAT").split(",")
    try:
        files = tables.write(process) if "csv" in formats else []
        files += database.write(process) if "rocpd" in formats else []
    except IndexError:
        print("terminate called after throwing an instance of 'std::out_of_range'", file=sys.stderr)
        return ABORT
    for file in files:
        if process.setting("LOG_LEVEL") != "fatal":
            stamp = time.strftime("%Y%m%d %T.000000")
            print(f"E{stamp} {pid} output.cpp:1] Opened result file: {file}", file=sys.stderr)
        if process.fault == "partial-file":
            os.truncate(file, file.stat().st_size // 2)
    return 7 if process.fault == "exit-late" else 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), Path(sys.argv[2])))
