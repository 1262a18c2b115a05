"""An operator in a range that has outlived the one around it."""

import torch
from torch.profiler import record_function

first = record_function("first").__enter__()
with record_function("second"):
    first.__exit__(None, None, None)
    torch.ones(1).neg()
