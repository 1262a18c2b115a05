"""Calls a compiled function three times. Its kernel is large enough for Inductor to try several."""

import torch


@torch.compile(fullgraph=True)
def fused(x):
    return x.sin() + 1


x = torch.ones(1 << 22, device="cuda")
for _ in range(3):
    fused(x)
print(torch._dynamo.utils.counters["inductor"]["fxgraph_cache_hit"])
