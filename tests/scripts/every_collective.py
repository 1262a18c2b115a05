"""Calls every collective, and prints its marker's name. Signatures tell which functions those are.

A call without arguments fails, but inside its marker. Some then run in a real group.
"""

import contextlib
import inspect
import tempfile
import warnings

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional

DATA = {"tensor", "tensors", "async_op", "obj", "object_list", "p2p_op_list", "wait_all_ranks"}
DATA |= {"self", "inputs", "scatter_object_output_list"}
FAMILIES = (
    "reduce",
    "gather",
    "scatter",
    "broadcast",
    "to_all",
    "toall",
    "send",
    "recv",
    "barrier",
)


def call(name, function):
    with contextlib.suppress(Exception):
        function()
    print(name)


warnings.simplefilter("ignore")
for module, home in [(dist, dist.distributed_c10d), (functional, functional)]:
    for name, function in list(vars(module).items()):
        is_own = inspect.isfunction(function) and inspect.getsourcefile(inspect.unwrap(function))
        if is_own == home.__file__ and (module is dist or name[0] != "_"):
            parameters = inspect.signature(function).parameters
            if DATA & parameters.keys() and "ctx" not in parameters and "window" not in name:
                call(f"{module.__name__}.{name}", function)
for kind in (dist.ProcessGroup, torch._C._distributed_c10d.Backend):
    for name in vars(kind):
        if any(family in name for family in FAMILIES):
            call(f"ProcessGroup.{kind.__name__}.{name}", getattr(kind, name))

with tempfile.TemporaryDirectory() as folder, torch.profiler.record_function("real"):
    dist.init_process_group("gloo", store=dist.FileStore(f"{folder}/s", 1), rank=0, world_size=1)
    x = torch.ones(2)
    dist.all_reduce_coalesced([x])
    dist.all_gather_into_tensor(x.clone(), x)
    dist.broadcast_object_list([1])
    dist.monitored_barrier()
    with dist._coalescing_manager():
        dist.all_reduce(x)
    dist._broadcast_coalesced(dist.group.WORLD, [x], 256, 0)
    dist.group.WORLD._get_backend(x.device).allreduce([x]).wait()
    functional.all_reduce(x, "sum", dist.group.WORLD).wait()
    dist.destroy_process_group()
