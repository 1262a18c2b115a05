"""Without torch, forks as many workers as the argument says. Each makes a range, and a second one
once all have their databases. It prints its limits on open files."""

import glob
import os
import resource
import sys
import time

from _optrace import agent, scopes


def mark(name):
    scopes.push(name, 1, "x", 1)
    scopes.pop()


scopes.ensure_python_tier()
workers, (reader, writer) = int(sys.argv[1]), os.pipe()
for _ in range(workers):
    if os.fork() == 0:
        os.close(writer)
        mark("first")
        os.read(reader, 1)
        mark("second")
        agent.finish()
        os._exit(0)
databases = f"{glob.escape(os.path.dirname(os.environ['OPTRACE_SPOOL']))}/*.db"
deadline = time.monotonic() + 300
while len(glob.glob(databases)) < workers:
    assert time.monotonic() < deadline
    time.sleep(0.1)
os.close(writer)
for _ in range(workers):
    os.wait()
print(*resource.getrlimit(resource.RLIMIT_NOFILE))
