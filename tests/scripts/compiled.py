"""Calls a function that Inductor compiles, and then one of Inductor's own benchmarks."""

import torch
from reference import measured
from torch._inductor.runtime.benchmarking import benchmarker


@torch.compile(fullgraph=True)
def fused(x):
    return (x @ x).sin() + 1


x = torch.ones(4, 4)
fused(x)
with measured():
    print(fused(x).sum().item(), torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
benchmarker.benchmark_cpu(x.neg, warmup=1, rep=1)
