"""Gives operators and collectives what is hard to describe, and makes a collective fail."""

import warnings

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

warnings.simplefilter("ignore")


class Sized(torch.Tensor):
    """Only Python can tell its sizes, and nobody may ask."""

    @staticmethod
    def __new__(cls):
        return cls._make_wrapper_subclass(cls, (1,), dispatch_sizes_strides_policy="sizes")

    @classmethod
    def __torch_dispatch__(cls, operator, _types, args, _kwargs):
        print(operator._opname)
        return args[0]


torch.ones(1, 2, 1, 2, 1, 2, 3, dtype=torch.bfloat16).sin()
torch.ones((), dtype=torch.complex64).cos()
torch.func.functionalize(torch.tan)(torch.ones(4))
Sized().exp()
real = torch.ones(5, 6)
with FakeTensorMode(shape_env=ShapeEnv()) as mode:
    mode.from_tensor(real, static_shapes=False).log()

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
other = dist.new_group()
# They outlive the groups. Torch 2.6 can deadlock if a group ends while its thread frees a tensor.
doubles, sparse = torch.ones(3, dtype=torch.float64), torch.eye(2).to_sparse()
part, whole = torch.ones(5, dtype=torch.int8), [torch.ones(5, dtype=torch.int8)]
dist.all_reduce(doubles, group=other)
dist.destroy_process_group(other)
del other
dist.all_reduce(sparse)
dist.all_gather(whole, part)
dist.barrier()
for wrong in (
    lambda: dist.group.WORLD.allgather([[torch.ones(2)]], [torch.ones(3)]),
    lambda: dist.group.WORLD.broadcast([torch.ones(2).to_mkldnn()]),
    lambda: dist.ProcessGroup(0, 1).allreduce([torch.ones(7)]),
):
    try:
        wrong()
    except RuntimeError as error:
        print(type(error).__name__, str(error)[:100].splitlines()[0])
dist.destroy_process_group()
