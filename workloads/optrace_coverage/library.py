"""Imports the modules that register a library's operators."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Sequence

import torch


def load(modules: Sequence[str], folder: str) -> list[str]:
    """Each is a module's name, or the path of a `.py` or `.so` file. `folder` is where the user
    started the harness. Returns their files."""
    files = [_load(module, folder) for module in modules]
    return [file for file in files if file and os.path.isfile(file)]


def _load(module: str, folder: str) -> str | None:
    if not module.endswith((".py", ".so")):
        return _import(module, folder)
    path = os.path.realpath(os.path.join(folder, module))
    if not os.path.isfile(path):
        raise FileNotFoundError(f"there is no file {path}")
    if module.endswith(".so"):
        torch.ops.load_library(path)
        return path
    found = _import(os.path.basename(path).removesuffix(".py"), os.path.dirname(path))
    if found != path:
        raise ImportError(f"another module has the name of {path}")
    return path


def _import(name: str, folder: str) -> str | None:
    if folder not in sys.path:
        sys.path.insert(1, folder)  # the harness's own folder stays first
    return getattr(importlib.import_module(name), "__file__", None)
