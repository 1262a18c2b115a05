import torch
from reference import measured

a, b = torch.ones(2, 3, requires_grad=True), torch.ones(3, 5)
index = torch.zeros(4, dtype=torch.int64)
with measured(shapes=True):
    product = a @ b
    product.index_select(1, index).sum().backward()
torch.cat([b, b[:1].half()])
torch.nested.nested_tensor([b[0], b[1, :2]]).neg()
