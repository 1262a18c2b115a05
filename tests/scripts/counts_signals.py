"""Sends two signals to the launcher's process group, which the test made, and then to the launcher
alone. With `own`, it first leaves that group."""

import os
import signal
import sys
import time

SIGNALS = (signal.SIGTERM, signal.SIGHUP)
received = []
for each in SIGNALS:
    signal.signal(each, lambda *_: received.append(1))
if "own" in sys.argv:
    os.setpgrp()
for send in (os.killpg, os.kill):
    time.sleep(1)
    for each in SIGNALS:
        send(os.getppid(), each)  # the launcher leads the group
    time.sleep(1.5)
    print(len(received))
