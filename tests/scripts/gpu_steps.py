"""Steps of one kernel each on a GPU, until standard input closes. With `die`, it is then killed a
little over a second after its last launch."""

import os
import select
import signal
import sys
import time

import torch

net, x = torch.nn.ReLU(), torch.ones(8, device="cuda")
net(x)
print("ready", flush=True)
step = 0
while step < 3 or not select.select([sys.stdin], [], [], 0.01)[0]:
    step += 1
    with torch.profiler.record_function(f"step {step}"):
        net(x)
print(step, flush=True)
if "die" in sys.argv:
    time.sleep(1.2)
    os.kill(os.getpid(), signal.SIGKILL)
