"""Recipes by family, for what the search cannot find or would get wrong.

A family is a function that returns values by parameter name. An overload takes those that its
schema names; a key such as `hx:Tensor[]` serves only parameters of that type. Backward operators
get the results of a real forward call.
"""

from optrace_coverage.families import (
    attention,
    layers,
    quantized,
    recurrent,
    sparse,
    tensors,
    windows,
)
from optrace_coverage.families.registry import Family, of, source

__all__ = [
    "Family",
    "attention",
    "layers",
    "of",
    "quantized",
    "recurrent",
    "source",
    "sparse",
    "tensors",
    "windows",
]
