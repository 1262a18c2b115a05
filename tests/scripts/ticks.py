"""Without torch, makes a range every 10 ms, for as many seconds as the argument says."""

import sys
import time

from _optrace import scopes

scopes.ensure_python_tier()
end = time.monotonic() + float(sys.argv[1])
while time.monotonic() < end:
    scopes.push("tick", 1, "x", 1)
    time.sleep(0.01)
    scopes.pop()
