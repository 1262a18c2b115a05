"""What runs inside each process of a user's program, once that imports torch."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Finder:
    def find_spec(self, name: str, *_arguments: object) -> ModuleSpec | None:
        if name != "torch" or self not in sys.meta_path:
            return None
        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        sys.meta_path.insert(0, self)  # a library may only be asking whether torch is there
        loader: Any = spec and spec.loader
        if loader:
            execute = loader.exec_module

            def execute_and_begin(module: ModuleType) -> None:
                execute(module)
                sys.meta_path.remove(self)
                importlib.import_module(f"{__name__}.process").begin()

            loader.exec_module = execute_and_begin
        return spec


def catch_up() -> None:
    """In a run's process that was forked from a server, which had imported torch already."""
    name = f"{__name__}.process"
    if "OPTRACE_PROGRAM_ROLE" in os.environ and "torch" in sys.modules and name not in sys.modules:
        importlib.import_module(name).begin()


def start() -> None:
    sys.meta_path.insert(0, _Finder())
