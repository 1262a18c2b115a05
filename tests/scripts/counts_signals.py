"""Signals its own process group, which the test made, and then the launcher alone."""

import os
import signal
import time

received = []
signal.signal(signal.SIGTERM, lambda *_: received.append(1))
for send in (os.killpg, os.kill):
    time.sleep(1)
    send(os.getppid(), signal.SIGTERM)  # the launcher leads the group
    time.sleep(1.5)
    print(len(received))
