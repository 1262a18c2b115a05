"""The Triton backend against stand-ins for Triton's classes, without the agent."""

import contextlib
import io
import os
import sys
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[2] / "src" / "inject"))
sys.modules["_optrace.agent"] = mock.Mock()

from _optrace import location, scopes  # noqa: E402
from _optrace.backends import triton as backend  # noqa: E402
from _optrace.backends.triton import launches  # noqa: E402

TRITON = SimpleNamespace(__file__="/opt/fake/triton/__init__.py")


class Triton(unittest.TestCase):
    def setUp(self):
        class CompiledKernel:
            name = "rk"

            def run(self):
                return "compiled"

        class JITFunction:
            fn = SimpleNamespace(__name__="add_kernel")

            def run(self, inner=None):
                return inner.run() if inner else "jit"

        self.compiled, self.jit, self.labels = CompiledKernel, JITFunction, []
        modules = {
            "triton.compiler": SimpleNamespace(CompiledKernel=CompiledKernel),
            "triton.runtime.jit": SimpleNamespace(JITFunction=JITFunction),
        }
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        stack.enter_context(mock.patch.dict(sys.modules, modules))
        stack.enter_context(mock.patch.object(scopes, "python_tier", self))
        stack.enter_context(mock.patch.object(location, "roots", []))
        self.warnings = stack.enter_context(contextlib.redirect_stderr(io.StringIO()))

    def call(self, function, args, kwargs, label):
        self.labels.append(label)
        return function(*args, **kwargs)

    def pushes(self):
        return [label[:2] for label in self.labels]

    def test_i8_absent(self):
        with (
            mock.patch("importlib.util.find_spec", return_value=None),
            mock.patch.object(sys, "meta_path", list(sys.meta_path)),
            mock.patch.dict(os.environ, clear=True),
        ):
            backend._install()
            self.assertEqual(self.warnings.getvalue(), "")
            os.environ["OPTRACE_BACKENDS"] = "triton"
            backend._install()
        self.assertIn("Triton is not installed", self.warnings.getvalue())

    def test_i9_nothing_to_mark_with(self):
        before = self.jit.run
        with mock.patch.object(scopes, "ensure_python_tier", side_effect=OSError):
            backend._instrument(TRITON)
        self.assertIs(self.jit.run, before)
        self.assertIn("ROCTX bindings not found", self.warnings.getvalue())

    def test_i10_root(self):
        backend._instrument(TRITON)
        self.assertEqual(location.roots, [b"/opt/fake/triton/"])

    def test_i11_compiled_kernel(self):
        launches.install()
        self.assertEqual(self.compiled().run(), "compiled")
        self.assertEqual(self.pushes(), [(b"triton.CompiledKernel.rk", b"triton")])

    def test_i12_i14_jit_function_patched_twice(self):
        launches.install()
        first = self.jit.run
        launches.install()
        self.assertIs(self.jit.run, first)
        self.assertEqual(self.jit().run(), "jit")
        self.assertEqual(self.pushes(), [(b"triton.JITFunction.add_kernel", b"triton")])

    def test_i13_the_agent_is_told_that_an_inner_launch_is_a_repeat(self):
        launches.install()
        self.assertEqual(self.jit().run(self.compiled()), "compiled")
        outer, inner = self.labels
        self.assertTrue(outer[3] == inner[3] != 0 and inner[4] & scopes.ANY_LINE)

    def test_i15_names(self):
        for fields, name in [
            ({"name": "direct"}, "direct"),
            ({"name": "", "metadata": {"name": "meta_name"}}, "meta_name"),
            ({"fn": SimpleNamespace(__name__="fn_name")}, "fn_name"),
            ({}, "<triton_kernel>"),
        ]:
            self.assertEqual(launches.kernel_name(SimpleNamespace(**fields)), name)

    def test_no_entry_point(self):
        del self.jit.run, self.compiled.run
        launches.install()
        self.assertIn("no entry point", self.warnings.getvalue())


if __name__ == "__main__":
    unittest.main()
