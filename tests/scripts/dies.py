import os
import signal

import torch

with torch.profiler.record_function("doomed"):
    for _ in range(100):
        torch.ones(1)
    os.kill(os.getpid(), signal.SIGKILL)
