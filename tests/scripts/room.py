"""For a program that runs under `--every` and a size limit."""

import os
import struct
import sys
import time
from pathlib import Path


def wait_for_room():
    """On a busy machine the collector falls behind, and then steps would go unrecorded."""
    allowance = Path(os.environ["OPTRACE_SPOOL"], "allowance")
    for _ in range(1000):
        _, left, *_, reserve, _ = struct.unpack("8q", allowance.read_bytes())
        if left > 1.1 * reserve:
            return
        time.sleep(0.02)
    sys.exit("no room was made")
