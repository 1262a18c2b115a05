"""The spool cannot grow, as on a full disk."""

import resource

import torch

x = torch.ones(1)
resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
for _ in range(5000):
    x.neg_()
print("survived")
