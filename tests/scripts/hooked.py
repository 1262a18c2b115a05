"""The import hooks, and rows I11 to I14 on stand-ins for Triton's classes. It needs no torch."""

import importlib.util
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

from _optrace import imports, scopes
from _optrace.backends.triton import launches


class CompiledKernel:
    name = "rk"

    def run(self):
        return "compiled"


class JITFunction:
    def __init__(self, name):
        self.fn = SimpleNamespace(__name__=name)

    def run(self, inner=None):
        return inner() if inner else "jit"


sys.modules["triton.compiler"] = SimpleNamespace(CompiledKernel=CompiledKernel)
sys.modules["triton.runtime.jit"] = SimpleNamespace(JITFunction=JITFunction)
scopes.ensure_python_tier()
before = JITFunction.run
launches.install()
launches.install()
assert JITFunction.run is before
assert CompiledKernel().run() == "compiled"
assert JITFunction("add_kernel").run() == "jit"
assert JITFunction("outer").run(CompiledKernel().run) == "compiled"

if "greenlets" in sys.argv:
    from greenlet import getcurrent, greenlet

    # The second launch starts inside the first in time, but not on its stack.
    main = getcurrent()
    first = greenlet(lambda: JITFunction("first").run(main.switch))
    first.switch()
    JITFunction("second").run(lambda: (first.switch(), CompiledKernel().run()))


class OwnLoader:
    def find_spec(self, name, *_):
        return importlib.util.spec_from_loader(name, self) if name == "custom" else None

    def create_module(self, _spec):
        return None

    def exec_module(self, module):
        module.READY = "custom"


seen = []
with tempfile.TemporaryDirectory() as folder:
    sys.path.insert(0, folder)
    sys.meta_path.append(OwnLoader())
    for name in ("plain", "lazy"):
        Path(folder, f"{name}.py").write_text(f"READY = {name!r}")
    for name in ("plain", "lazy", "custom"):
        imports.after_import(name, lambda module: seen.append(module.READY))
    spec = importlib.util.find_spec("lazy")
    spec.loader = importlib.util.LazyLoader(spec.loader)
    lazy = sys.modules["lazy"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(lazy)
    importlib.util.find_spec("plain")
    assert seen == []
    importlib.reload(importlib.import_module("plain"))
    __import__("custom")
    assert (lazy.READY, seen) == ("lazy", ["plain", "custom", "lazy"])
