"""Launches work on the stand-in driver from inside an operator, and once outside any."""

import torch
from fake_driver import Net, driver

net = Net()
for _ in range(3):
    net(torch.ones(1))
driver.fake_launch(b"stray", 0)
