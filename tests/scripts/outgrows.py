"""Without torch, makes ranges until recording stops, and then starts two children.

The first argument is the depth of the ranges. `kill` kills optrace first, `standby` waits for an
`attach`, and `wait` waits at the end for standard input to close. It prints how many ranges it had
made, and the most that the files in the output folder took together.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time

from _optrace import agent, scopes


def size_of_files():
    total = 0
    for folder, _, names in os.walk(os.path.dirname(os.environ["OPTRACE_SPOOL"])):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                total += os.lstat(f"{folder}/{name}").st_size
    return total


def mark(name):
    scopes.push(name, 1, "x", 1)
    scopes.pop()


scopes.ensure_python_tier()
if sys.argv[1] == "late":
    sys.exit(mark("late"))
if "kill" in sys.argv:
    os.kill(os.getppid(), signal.SIGKILL)
while "standby" in sys.argv and not agent.recording[0]:
    time.sleep(0.01)
depth, made, most = int(sys.argv[1]), 0, 0
for _ in range(depth):
    scopes.push("a range with a rather long name", 1, "x", 1)
deadline = time.monotonic() + 60
while agent.recording[0] and time.monotonic() < deadline:
    mark("inner")
    made += 1
    if made % 2000 == 0:
        most = max(most, size_of_files())
assert not agent.recording[0]
mark("late")
for _ in range(depth):
    scopes.pop()
subprocess.run([sys.executable, __file__, "late"], check=True)
if os.fork() == 0:
    mark("late")
    os._exit(0)
os.wait()
print(made, max(most, size_of_files()), flush=True)
if "wait" in sys.argv:
    sys.stdin.read()
