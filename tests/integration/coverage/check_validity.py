"""Prints what `validity.check` makes of calls that torch accepts, each tried in a child."""

import os
import resource

import torch

from optrace_coverage import validity
from optrace_coverage.overload import Overload, Recipe


def verdict(name, inputs, call):
    child = os.fork()
    if child == 0:
        overload, recipe = Overload(f"torch.ops.aten.{name}"), Recipe(inputs, call)
        try:
            validity.check(overload, recipe, validity.Variant(4, "float32"))
        except validity.EmptyResultError:
            os._exit(2)
        os._exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return {0: "valid", 2: "empty", -11: "out of bounds"}.get(status, status)


def layer_norm(rows):
    """The backward pass reads a mean for each of its input's 4 rows, and never counts them."""
    inputs = ("x = make.uniform([4, 8])", f"m = make.uniform([{rows}, 1])")
    call = "x, x, [8], m, m, None, None, [True, False, False]"
    return verdict("native_layer_norm_backward", inputs, call)


torch.set_num_threads(1)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
print(layer_norm(4), layer_norm(3), verdict("neg", ("x = make.uniform([0])",), "x"), sep=", ")
