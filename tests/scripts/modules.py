"""Prints the loaded packages outside the standard library: at the start, and after using torch."""

import sys


def foreign():
    return sorted({name.split(".")[0] for name in sys.modules} - sys.stdlib_module_names)


print(*foreign())
import torch  # noqa: E402

torch.nn.Linear(1, 1)(torch.ones(1)).backward()
print(*foreign())
