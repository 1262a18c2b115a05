"""Without torch, leaves processes that make ranges once optrace has ended.

With `forks`, one has made a range before and one has only loaded the agent. With `shell`, one is
not even a Python until then.
"""

import os
import subprocess
import sys
import time

from _optrace import scopes


def mark(name):
    scopes.ensure_python_tier()
    scopes.push(name, 1, "x", 1)
    scopes.pop()


optrace = f"/proc/{os.getppid()}"
if sys.argv[1] == "late":
    mark("late")
elif sys.argv[1] == "shell":
    wait = f'while [ -e {optrace} ]; do sleep 0.05; done; exec "$@"'
    subprocess.Popen(["sh", "-c", wait, "sh", sys.executable, __file__, "late"])
else:
    scopes.ensure_python_tier()
    for has_worked in (True, False):
        if os.fork() == 0:
            if has_worked:
                mark("early")
            while os.path.exists(optrace):
                time.sleep(0.05)
            # More than its first spool file holds.
            for _ in range(3000):
                mark("late")
            break
