"""Imports torch and runs one operator. Prints when that was done, and each module's own time.

A module's own time is that of reading it and running its body, less the imports that it makes.
Finders and hooks on imports, such as optrace's, are in no module's time.
"""

import importlib
import importlib.machinery
import json
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

own: Counter[str] = Counter()
inner = [0]  # for each open call, the time of the calls inside it


def charge(owner: Any, function: str, name: Callable[[Any], str]) -> None:
    real = getattr(owner, function)

    def timed(*arguments: Any) -> Any:
        inner.append(0)
        began = time.monotonic_ns()
        try:
            return real(*arguments)
        finally:
            spent = time.monotonic_ns() - began
            own[name(arguments[0])] += spent - inner.pop()
            inner[-1] += spent

    setattr(owner, function, timed)


def main() -> None:
    charge(sys.modules["_frozen_importlib"], "_find_and_load", lambda _: "")
    charge(importlib.machinery.SourceFileLoader, "exec_module", lambda loader: loader.name)
    for function in ["create_module", "exec_module"]:
        charge(importlib.machinery.ExtensionFileLoader, function, lambda loader: loader.name)
    import torch

    torch.ones(1).add_(1)
    done = time.monotonic_ns()
    modules = {name: spent for name, spent in own.items() if name}
    if sys.argv[1] == "cuda":
        torch.ones(1, device="cuda").item()
    print(json.dumps({"done": done, "cuda": time.monotonic_ns() - done, "modules": modules}))


if __name__ == "__main__":
    main()
