import torch
import triton
import triton.language as tl


@triton.jit
def double(pointer, size: tl.constexpr):
    places = pointer + tl.arange(0, size)
    tl.store(places, tl.load(places) * 2)


x = torch.ones(16, device="cuda")
for _ in range(3):
    double[(1,)](x, size=16)
assert x.tolist() == [8] * 16
