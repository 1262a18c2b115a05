"""Steps on the stand-in driver, each in a range with its number. The second argument says when to
stop: after that many steps, or `input` for when standard input closes."""

import select
import sys

import torch
from fake_driver import Net, driver


class Wraps(torch.optim.SGD):
    def step(self):
        super().step()


net, x = Net(), torch.ones(1, requires_grad=True)
optimizers = [torch.optim.SGD([x]), Wraps([x])]
step = 0
while str(step) != sys.argv[2]:
    step += 1
    with torch.profiler.record_function(f"step {step}"), torch.no_grad():
        net(x)
    for optimizer in reversed(optimizers):
        optimizer.step()
    if sys.argv[2] == "input":
        if step == 3:
            print("ready", driver.fake_is_tracing(), flush=True)
        if select.select([sys.stdin], [], [], 0.02)[0]:
            break
print(step, driver.fake_callbacks())
