"""Opens torch.profiler itself, for the activities in the arguments, and prints what that saw."""

import sys

import torch

linear = torch.nn.Linear(1, 1)
profiler = torch.autograd.profiler.profile(use_kineto=True)
# Set in this way, CUDA is asked for even where there is no GPU.
profiler.kineto_activities = {
    getattr(torch.profiler.ProfilerActivity, name) for name in sys.argv[1:]
}
with profiler:
    linear(torch.ones(1)).backward()
print([event.name for event in profiler.function_events])
sys.exit(5)
