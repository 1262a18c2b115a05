"""Rows I17 and I19 through the real tiers."""

import torch  # noqa: F401

from _optrace import scopes

scopes.push("op", 1, "x", 1, "torch")
scopes.pop()
scopes.push("op", 1, "x", 1)
scopes.pop()

scopes.push("native_op", 1, "x", 1, "torch")
del scopes.native_tiers["torch"]
scopes.push("py_op", 2, "x", 2, "torch")
scopes.pop()
scopes.pop()
