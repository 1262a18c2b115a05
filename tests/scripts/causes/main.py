"""On the stand-in driver, all that can make a step slow. Tests find a line by its comment."""

# ruff: noqa: E402
import copy
import os
import sys
import time
from types import SimpleNamespace

here = os.path.dirname(__file__)
sys.path[:0] = [os.path.join(here, "installed"), os.path.dirname(here)]
import torch
import torch.distributed as dist
import trainer
from fake_driver import Net, driver
from other import main as namesake
from torch import nn
from torch.profiler import record_function


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(2, 2), nn.Softsign())
        self.head = nn.Tanh()

    def training_step(self, x):
        return self.encoder(x)  # encode


model, x = copy.deepcopy(Model()), torch.ones(2)
y = trainer.fit(model, x)
trainer.predict(model.head, y).sum().backward()  # predict
namesake.call(nn.Sigmoid(), x)

for _ in torch.utils.data.DataLoader([x]):  # load
    for _ in range(2):  # the first pause starts the sampling
        time.sleep(0.1)  # sleep
        x.sinh()
    sum(range(10_000_000))  # busy
    nn.Softplus()(x)


def without_lines():
    time.sleep(0.1)
    x.cosh()
    nn.Mish()(x)


without_lines.__code__ = without_lines.__code__.replace(co_linetable=b"")
without_lines()  # no line inside

PAGEABLE, PINNED, DEVICE = 1, 2, 3
with record_function("waits"):  # waits
    driver.fake_synchronize(1)  # synchronize
    trainer.wait(driver)  # through a library
    driver.fake_synchronize(0)  # the driver
    driver.fake_transfer(1, PAGEABLE, DEVICE, 0)  # upload
    driver.fake_transfer(2, DEVICE, PAGEABLE, 1)  # download
    driver.fake_transfer(1, PINNED, DEVICE, 0)
    driver.fake_transfer(2, DEVICE, PINNED, 1)
    driver.fake_transfer(3, DEVICE, DEVICE, 0)

driver.fake_launch(b"gemm", 0)
driver.fake_launch(b"frameless", 0)
driver.fake_begin_capture()
Net()(x)
driver.fake_end_capture()
for name in ("first", "second"):
    with record_function(name):
        driver.fake_replay()

# A torch for the CPU has no NVTX.
torch.cuda.nvtx._nvtx = SimpleNamespace(rangePushA=len, rangePop=int)
with torch.cuda.nvtx.range("phase {}", 1):  # phase
    x.cos()
    layer = nn.ReLU()
    layer.register_forward_hook(lambda *_: torch.cuda.nvtx.range_push("crossing") and None)
    layer(x)
    x.tan()
    torch.cuda.nvtx.range_pop()
torch.cuda.nvtx.range_pop()  # one too many
x.exp()

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
dist.all_reduce(torch.ones(5), async_op=True).wait()  # reduce
dist.all_gather([torch.ones(3).double()], torch.ones(3).double(), group=dist.new_group([0]))
dist.barrier()
dist.destroy_process_group()

if "compile" in sys.argv:

    @torch.compile(backend="eager", dynamic=False)  # defined
    def doubled(x):
        return x * 2

    for size in (2, 2, 3):
        doubled(torch.ones(size))  # compile
