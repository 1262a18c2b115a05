"""Marks Inductor's autotuning, whose hundreds of trial launches are no part of the model."""

from __future__ import annotations

import functools
from types import ModuleType

from _optrace import imports, scopes
from _optrace.backends.torch.labels import mark, named


def autotuning() -> None:
    label = named("torch.compile.autotuning", flags=scopes.AUTOTUNING | scopes.ANY_LINE)

    def mark_methods(methods: str, module: ModuleType) -> None:
        for kind in list(vars(module).values()):
            if isinstance(kind, type) and kind.__module__ == module.__name__:
                for name in vars(kind).keys() & methods.split():
                    mark(kind, name, label)

    for module, methods in [
        ("benchmarking", "benchmark_cpu benchmark_gpu benchmark_gpu_with_cuda_graph"),
        ("triton_heuristics", "bench benchmark_all_configs"),
    ]:
        action = functools.partial(mark_methods, methods)
        imports.after_import(f"torch._inductor.runtime.{module}", action)
