"""Runs a script's work in the range `measured`. With `--reference`, torch.profiler watches it, and
its tree of operators, their shapes and its kernels with their owners are printed as JSON."""

import contextlib
import json
import re
import sys
import time

import torch

# CUPTI names the driver's own kernel for a graph's copy or fill, if it started after the capture.
COPY_OR_FILL = re.compile(r"Mem(cpy|set) .*|mem(cpy|set)\d+(_post)?")


def operators(nodes, around=()):
    """With each one's depth on its own thread: the tree puts autograd's thread under the caller."""
    for node in nodes:
        is_operator = node.tag == torch._C._profiler._EventType.TorchOp
        if is_operator:
            yield around.count(node.start_tid), node
        yield from operators(node.children, around + (node.start_tid,) * is_operator)


@contextlib.contextmanager
def measured(shapes=False):
    watch = "--reference" in sys.argv
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    with torch.profiler.profile(record_shapes=shapes) if watch else contextlib.nullcontext() as run:
        if watch:  # or compiled code emits ranges that no other tool receives
            torch.autograd.profiler._set_is_profiler_enabled(False)
        time.sleep(0.02)  # the GPU's clock is a little off the host's
        with torch.profiler.record_function("measured"):
            time.sleep(0.01)
            yield
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
    if not watch:
        return
    results = run.profiler.kineto_results
    events = sorted(results.events(), key=lambda event: event.start_ns())
    tree = sorted(
        operators(results.experimental_event_tree()), key=lambda row: row[1].start_time_ns
    )
    own_thread = tree[0][1].start_tid
    tree.sort(key=lambda row: row[1].start_tid != own_thread)
    names = {node.correlation_id: node.name for _, node in tree}
    gpu = torch.autograd.DeviceType.CUDA
    work = [each for each in events if each.device_type() == gpu and not each.is_user_annotation()]
    kernels = [
        [event.name(), names.get(event.linked_correlation_id())]
        for event in work
        if not COPY_OR_FILL.fullmatch(event.name())
    ]
    tree = [[depth, node.name] for depth, node in tree]
    shapes = [[event.name(), event.shapes()] for event in events] if shapes else None
    print(json.dumps({"tree": tree, "kernels": kernels, "work": len(work), "shapes": shapes}))
