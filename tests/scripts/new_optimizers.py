import torch

x = torch.ones(1, requires_grad=True)
for step in range(1, 6):
    with torch.profiler.record_function(f"step {step}"):
        pass
    torch.optim.SGD([x]).step()
