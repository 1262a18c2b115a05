"""On the stand-in driver: a graph with a child and a loop is built in the first step. The second
replays it twice, updates it with the same kernels from another capture, and replays it again."""

import torch
from fake_driver import CHILD, LOOP, driver
from torch.profiler import record_function


def capture(age, name):
    driver.fake_begin_capture()
    with record_function(f"{age} {name}"):
        driver.fake_launch(name.encode(), 0)
    return driver.fake_finish_capture()


def build(age):
    top = capture(age, "top")
    driver.fake_add_node(top, CHILD, b"", capture(age, "child"))
    driver.fake_add_node(top, LOOP, b"", capture(age, "body"))
    return top


def replay(name):
    with record_function(f"{name} replay"):
        driver.fake_replay()


driver.fake_instantiate(build("old"))
torch.optim.SGD([torch.ones(1, requires_grad=True)]).step()
replay("first")
replay("second")
driver.fake_update(build("renewed"))
replay("third")
