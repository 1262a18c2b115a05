"""Runs a script as `__main__`, without its folder on the path, and with a `roctx` module."""

import runpy
import sys
import types

from torch.profiler import record_function

opened = []
roctx = sys.modules["roctx"] = types.ModuleType("roctx")
roctx.rangePush = lambda text: opened.append(record_function(f"roctx {text}").__enter__())
roctx.rangePop = lambda: opened.pop().__exit__(None, None, None)

del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
