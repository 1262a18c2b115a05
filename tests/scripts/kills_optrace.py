"""Without torch, makes 3,000 ranges in 0.3 s, and kills optrace after as many as the argument says.

With a second argument, it then waits for its standard input to close.
"""

import os
import signal
import sys
import time

from _optrace import scopes

launcher = os.getppid()
scopes.ensure_python_tier()
scopes.push("outer", 1, "x", 1)
for number in range(3000):
    if number == int(sys.argv[1]):
        os.kill(launcher, signal.SIGKILL)
    scopes.push("inner", number, "x", 2)
    scopes.pop()
    if number % 10 == 0:
        time.sleep(0.001)
if sys.argv[2:]:
    print("waiting", flush=True)
    sys.stdin.read()
scopes.pop()
print("survived")
