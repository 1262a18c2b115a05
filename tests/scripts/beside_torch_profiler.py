import torch

x = torch.ones(4, device="cuda")
with torch.profiler.profile():
    for _ in range(10):
        x.neg_()
    torch.cuda.synchronize()
