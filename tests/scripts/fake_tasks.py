"""Tasks on the stand-in driver. Each launch is its task's first record after a switch."""

import asyncio

from fake_driver import driver
from torch.profiler import record_function


async def job(name, launches):
    with record_function(name):
        for _ in range(launches):
            await asyncio.sleep(0)
            driver.fake_launch(b"_Z4gemmPf", 0)


async def jobs():
    await asyncio.gather(job("a", 2), job("b", 3), job("c", 4))


asyncio.run(jobs())
