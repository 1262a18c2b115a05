"""A large elementwise add, and two training steps."""

import torch

a, b = (torch.ones(1 << 28, device="cuda") for _ in range(2))
with torch.profiler.record_function("large"):
    a + b
del a, b

net = torch.nn.Sequential(torch.nn.Linear(8, 4), torch.nn.ReLU()).cuda()
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
x = torch.ones(2, 8, device="cuda")
for _ in range(2):
    with torch.cuda.nvtx.range("the program's own"):
        net(x).sum().backward()
    optimizer.step()
started = torch.cuda.nvtx.range_start("started: 1")
with torch.profiler.record_function('odd "name", a: b\nc'):
    x.neg()
torch.cuda.nvtx.range_end(started)
