"""Collectives in a group of one. The stand-ins hang on a kernel with `waits` in its name."""

import torch
import torch.distributed as dist
from torch.profiler import record_function

SYMBOLS = [
    "_Z40ncclDevKernel_AllReduce_Sum_f32_RING_LL_waits",
    "_ZN4vllm32cross_device_reduce_1stage_waitsIfLi2EEEvPf",
    "_ZN4c10d16symmetric_memory20barrier_kernel_waitsEPPj",
    "nvshmemi_proxy_waits",
    "_ZN7deep_ep9intranode14dispatch_waitsEv",
    "oneShotAllReduceKernel_waits",
    "triton_poi_fused_all_reduce_0",
]

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
x = torch.ones(2, 2)
with record_function("step"):
    x @ x
    dist.all_reduce(x)
    dist.all_reduce(x)
for symbol in SYMBOLS:
    with record_function(f"launch {symbol}"):
        pass
with record_function("symm_mem::barrier"), record_function("launch unheard_of_waits"):
    pass
dist.destroy_process_group()
