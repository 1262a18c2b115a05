"""Two training steps on the device named by the argument. Tests look lines up by their text."""

import sys

import torch


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 4)

    def forward(self, x):
        return self.linear(x).relu()


device = sys.argv[1]
net = Net().to(device)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
x = torch.ones(2, 8).to(device)
for _ in range(2):
    loss = net(x).sum()
    loss.backward()
    optimizer.step()
with torch.profiler.record_function("a/b:#c@%2F|torch"):
    x.neg()
