"""Tasks on the stand-in driver, in three rounds with an optimizer's step after each. In a round,
each launch but the first is its task's first record after a switch."""

import asyncio

import torch
from fake_driver import driver
from torch.profiler import record_function

optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])


async def job(name, launches):
    with record_function(name):
        for _ in range(launches):
            driver.fake_launch(b"_Z4gemmPf", 0)
            await asyncio.sleep(0)


async def rounds():
    for _ in range(3):
        with record_function("round"):
            await asyncio.gather(job("a", 2), job("b", 3), job("c", 4))
            optimizer.step()


asyncio.run(rounds())
