"""Makes the workload misbehave as a case starts.

FAULTS holds words of the form PROCESS:CASE:ACTION[:WHEN]. PROCESS is workload, reference or
profiled. WHEN is `once`, or `later` for only after another fault has struck. Each fault that
strikes leaves a file in the folder STRUCK.
"""

import builtins
import ctypes
import os
import resource
import signal
import sys
import time
from pathlib import Path

plain_print = builtins.print
KEPT = []


class Fatal:
    """It ends the process as Python tears its modules down."""

    def __del__(self, leave=os._exit):
        leave(9)


def strike(case, action, when=""):
    struck = Path(os.environ["STRUCK"])
    if when == "once" and (struck / case).exists():
        return
    if when == "later" and not any(struck.iterdir()):
        return
    (struck / case).touch()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if action == "segfault":
        ctypes.string_at(0)
    elif action == "teardown":
        KEPT.append(Fatal())
    elif action == "orphan":
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(600)
    elif action == "assert":
        torch = sys.modules["torch"]
        torch._assert_async(torch.zeros((), device="cuda"))
    else:
        time.sleep(600)


def print_and_strike(*values, **options):
    plain_print(*values, **options)
    log = Path(str(getattr(options.get("file"), "name", ""))).stem
    for fault in os.environ["FAULTS"].split():
        process, case, *rest = fault.split(":")
        if log == process and values == (f'{{"case": "{case}", "done": false}}',):
            strike(case, *rest)


builtins.print = print_and_strike
