"""Signal handlers raise at any point of a module call. A daemon thread is in one at the exit."""

import signal
import threading
import time

import torch


def raise_timeout(*_):
    raise TimeoutError


class Sleeps(torch.nn.Module):
    def forward(self):
        while True:
            time.sleep(0.001)


module, x = torch.nn.Identity(), torch.ones(1)
signal.signal(signal.SIGALRM, raise_timeout)
for _ in range(300):
    deadline = time.monotonic() + 20
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0005)
        while time.monotonic() < deadline:
            for _ in range(1000):
                module(x)
            # A signal goes to another thread while this one starts a thread, as the agent does
            # once. Python 3.11 then runs its handler only after it has given up the GIL.
            time.sleep(0)
    except TimeoutError:
        continue
    raise AssertionError("the exception was swallowed")
x.cos()
threading.Thread(target=Sleeps(), daemon=True).start()
time.sleep(0.1)
