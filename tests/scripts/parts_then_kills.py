"""Without torch, makes ranges until optrace has ended a part, and then kills optrace.

It then makes some more, and prints how many there are. An outer range is open throughout.
"""

import glob
import os
import signal
import sys
import time

from _optrace import scopes

launcher, made = os.getppid(), 0
checkpoint = f"{glob.escape(os.environ['OPTRACE_SPOOL'])}/*/checkpoint"


def make(ranges):
    global made
    for _ in range(ranges):
        made += 1
        scopes.push("inner", made, "x", 2)
        scopes.pop()
    time.sleep(0.02)


scopes.ensure_python_tier()
scopes.push("outer", 1, "x", 1)
deadline = time.monotonic() + 120
while not glob.glob(checkpoint):
    assert time.monotonic() < deadline
    make(500)
for _ in range(int(sys.argv[1])):
    make(500)
os.kill(launcher, signal.SIGKILL)
make(100)
scopes.pop()
print(made)
