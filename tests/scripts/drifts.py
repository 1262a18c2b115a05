"""A loop whose input gets slower for good at step 60, and whose head is slow in steps 32 to 35."""

import time

import torch

step = 0


class Data(torch.utils.data.Dataset):
    def __len__(self):
        return 120

    def __getitem__(self, index):
        time.sleep(0.05 if index >= 60 else 0.02)
        return torch.ones(4)


class Head(torch.nn.Linear):
    def forward(self, x):
        if 32 <= step <= 35:
            time.sleep(0.5)  # the slow line
        return super().forward(x)


model = torch.nn.Sequential(torch.nn.Linear(4, 4), Head(4, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.0)
for batch in torch.utils.data.DataLoader(Data()):
    model(batch).sum().backward()
    optimizer.step()
    step += 1
