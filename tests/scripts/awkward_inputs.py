"""Gives operators and collectives what is hard to describe, and makes a collective fail."""

import warnings

import torch
import torch.distributed as dist
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

warnings.simplefilter("ignore")


class Sized(torch.Tensor):
    """Python tells its sizes."""

    @staticmethod
    def __new__(cls):
        return cls._make_wrapper_subclass(cls, (1,), dispatch_sizes_strides_policy="sizes")

    @classmethod
    def __torch_dispatch__(cls, operator, _types, args, _kwargs):
        return {"dim": 2, "size": (8, 9), "sym_size": (8, 9)}.get(operator._opname, args[0])


torch.ones(1, 2, 1, 2, 1, 2, 3, dtype=torch.bfloat16).sin()
torch.ones((), dtype=torch.complex64).cos()
torch.func.functionalize(torch.tan)(torch.ones(4))
Sized().exp()
real = torch.ones(5, 6)
with FakeTensorMode(shape_env=ShapeEnv()) as mode:
    mode.from_tensor(real, static_shapes=False).log()

dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
other = dist.new_group()
dist.all_reduce(torch.ones(3, dtype=torch.float64), group=other)
dist.destroy_process_group(other)
del other
dist.all_reduce(torch.eye(2).to_sparse())
dist.all_gather([torch.ones(5, dtype=torch.int8)], torch.ones(5, dtype=torch.int8))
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
