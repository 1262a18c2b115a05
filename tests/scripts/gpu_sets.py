"""Four rounds of operators whose FLOPs and bytes are known, each under a range that names it."""

import torch

SIDE = 4096
x = torch.ones(SIDE, SIDE).cuda()
half, brain = (torch.ones(SIDE, SIDE, dtype=it).cuda() for it in (torch.half, torch.bfloat16))
large = torch.empty(1 << 27, device="cuda")
works = {
    "brain": lambda: brain @ brain,
    "half": lambda: half @ half,
    "single": lambda: x @ x,
    "add": lambda: large + large,
}
for _ in range(4):
    for name, work in works.items():
        with torch.profiler.record_function(name):
            work()
torch.cuda.synchronize()
