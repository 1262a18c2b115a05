"""Is killed a little over a second after its last launch on the stand-in driver."""

import os
import signal
import time

import torch
from fake_driver import Net

Net()(torch.ones(1))
time.sleep(1.2)
os.kill(os.getpid(), signal.SIGKILL)
