"""On the stand-in driver: an unload in the first step, launches and a capture in the second, and
replays in the third. With `update`, the graph then gets other kernels; with `add`, one more."""

import sys

import torch
from fake_driver import KERNEL, driver

optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
driver.fake_launch(b"unloaded", 0)
driver.fake_unload()
optimizer.step()

driver.fake_launch(b"refused", 1)
driver.fake_launch(b"_Z8launchedv", 0)
driver.fake_begin_capture()
driver.fake_fill()  # its node must not take the name of the launch before it
driver.fake_launch(b"first", 0)
driver.fake_copy()
driver.fake_launch(b"second", 0)
graph = driver.fake_finish_capture()
driver.fake_instantiate(graph)
optimizer.step()

torch.ones(1)  # a trace without operators gets a warning
driver.fake_replay()
driver.fake_replay()
if sys.argv[2] == "update":
    driver.fake_begin_capture()
    for name in (b"third", b"fourth"):
        driver.fake_fill()
        driver.fake_launch(name, 0)
    driver.fake_update(driver.fake_finish_capture())
    driver.fake_replay()
elif sys.argv[2] == "add":
    driver.fake_add_node(graph, KERNEL, b"added", None)
    driver.fake_instantiate(graph)
    driver.fake_replay()
