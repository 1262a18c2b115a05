"""Lets a script say under which ranges it is. `tests/integration/profile/tasks.rs` checks that."""

import atexit

import torch

_claims = []


def under(*names):
    """Opens a range that must be under these and no others. A module goes by its class."""
    _claims.append(None)
    with torch.profiler.record_function("under " + ">".join(names)):
        pass


atexit.register(lambda: print(len(_claims)))
