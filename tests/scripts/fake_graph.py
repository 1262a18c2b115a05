"""On the stand-in driver: a graph, an allocation, and a late thread with a stream of its own."""

import threading

import torch
from fake_driver import Net, driver
from torch.profiler import record_function

model, x = torch.nn.Sequential(Net(), Net()), torch.ones(1)
driver.fake_begin_capture()
model(x)
driver.fake_launch(b"bare", 0)
driver.fake_end_capture()
for _ in range(3):
    with record_function("replay"):
        driver.fake_replay()

with record_function("memory"):
    driver.fake_allocate(4096, 512)
    driver.fake_free(4096, 512)


def side():
    driver.fake_set_stream(9)
    with record_function("side"):
        driver.fake_launch(b"side", 0)


with record_function("main"):
    thread = threading.Thread(target=side)
    thread.start()
    thread.join()
