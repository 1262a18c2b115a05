"""The Python tier's registry and scopes, without torch or the agent."""

import ast
import contextlib
import gc
import io
import sys
import tempfile
import unittest
import weakref
from pathlib import Path
from unittest import mock

INJECTED = Path(__file__).parents[2] / "src" / "agent" / "inject"
sys.path.insert(0, str(INJECTED))

from _optrace import backends, heap, registry, scopes, startup  # noqa: E402


class Selection(unittest.TestCase):
    def calls(self, selection):
        with mock.patch.object(registry, "install") as install:
            startup.select(selection)
        return [call.args[0] for call in install.call_args_list]

    def test_nothing_selected(self):
        self.assertEqual(self.calls(""), [])
        self.assertEqual(self.calls([]), [])

    def test_strings_and_lists(self):
        self.assertEqual(self.calls("torch"), [["torch"]])
        self.assertEqual(self.calls("torch , , triton"), [["torch", "triton"]])
        self.assertEqual(self.calls(["torch", "triton"]), [["torch", "triton"]])


class Heap(unittest.TestCase):
    def test_a_search_finds_subclasses_and_keeps_nothing_alive(self):
        base = type("Base", (), {})
        derived, other = type("Derived", (base,), {}), type("Other", (), {})
        self.addCleanup(gc.enable)
        gc.disable()
        wanted, bystander = [base(), derived()], other()
        reference = weakref.ref(bystander)
        self.assertCountEqual(heap.instances(base), wanted)
        del bystander
        self.assertIsNone(reference())


class Registry(unittest.TestCase):
    def install(self, *names):
        """Returns the backends that were installed, and the warnings."""
        installed = []
        with (
            mock.patch.multiple(registry, _installers={}, _tried=set()),
            contextlib.redirect_stderr(io.StringIO()) as warnings,
        ):
            for name in ("alpha", "beta", "good"):
                registry.register(name, lambda name=name: installed.append(name))
            registry.register("bad", lambda: 1 / 0)
            registry.install(list(names))
        return installed, warnings.getvalue()

    def test_in_order(self):
        self.assertEqual(self.install("beta", "alpha"), (["beta", "alpha"], ""))

    def test_once(self):
        self.assertEqual(self.install("alpha", "alpha", "alpha"), (["alpha"], ""))

    def test_a_failure_stops_no_other(self):
        installed, warnings = self.install("bad", "good")
        self.assertEqual(installed, ["good"])
        self.assertIn("'bad'", warnings)

    def test_unknown(self):
        self.assertIn("'does_not_exist_zzz'", self.install("does_not_exist_zzz")[1])

    def test_registers_nothing(self):
        with (
            tempfile.TemporaryDirectory() as folder,
            mock.patch.object(backends, "__path__", [folder]),
        ):
            Path(folder, "ghost.py").touch()
            self.assertIn("did not register", self.install("ghost")[1])


class Scopes(unittest.TestCase):
    def setUp(self):
        self.python, self.native = mock.Mock(), mock.Mock()
        tiers = {"python_tier": self.python, "native_tiers": {"torch": self.native}}
        patch = mock.patch.multiple(scopes, **tiers)
        patch.start()
        self.addCleanup(patch.stop)

    def test_sinks_already_set(self):
        with mock.patch("builtins.__import__", side_effect=AssertionError):
            self.assertTrue(scopes.ensure_python_tier())

    def test_the_native_tier_comes_first(self):
        scopes.push("op", 1, "x", 1, "torch")
        scopes.pop()
        self.native.push.assert_called_once_with("op", 1, "x", 1, "torch")
        self.assertEqual(self.python.mock_calls, [])

    def test_each_pop_goes_where_its_push_went(self):
        scopes.push("native_op", 1, "x", 1, "torch")
        scopes.native_tiers.clear()
        scopes.push("py_op", 2, "x", 2, "torch")
        scopes.pop()
        self.assertEqual((self.python.pop.call_count, self.native.pop.call_count), (1, 0))
        scopes.pop()
        scopes.pop()  # nothing is open
        self.assertEqual((self.python.pop.call_count, self.native.pop.call_count), (1, 1))
        self.python.push.assert_called_once_with("py_op", 2, "x", 2, "torch")


class Imports(unittest.TestCase):
    def test_only_the_standard_library_and_the_hooked_framework(self):
        imported = set()
        for file in INJECTED.rglob("*.py"):
            framework = {file.parent.name} & {"torch", "triton"}
            for node in ast.walk(ast.parse(file.read_text())):
                if isinstance(node, ast.Import | ast.ImportFrom):
                    for alias in node.names:
                        package = getattr(node, "module", alias.name).split(".")[0]
                        imported.add(package)
                        allowed = {"_optrace", *sys.stdlib_module_names, *framework}
                        self.assertTrue(package in allowed, f"{file.name} imports {package}")
        self.assertLessEqual({"torch", "ctypes"}, imported)


if __name__ == "__main__":
    unittest.main()
