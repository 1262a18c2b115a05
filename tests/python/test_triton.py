"""The Triton backend against stand-ins for Triton's classes, without the agent."""

import contextlib
import io
import os
import sys
import unittest
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

sys.path.insert(0, str(Path(__file__).parents[2] / "src" / "agent" / "inject"))
sys.modules["_optrace.agent"] = mock.Mock()

from _optrace import location, scopes  # noqa: E402
from _optrace.backends import triton as backend  # noqa: E402
from _optrace.backends.triton import launches  # noqa: E402

TRITON = SimpleNamespace(__file__="/opt/fake/triton/__init__.py")


class Triton(unittest.TestCase):
    def setUp(self):
        class JITFunction:
            def run(self):
                pass

        self.jit, self.sink = JITFunction, mock.Mock()
        modules = {"triton.runtime.jit": SimpleNamespace(JITFunction=JITFunction)}
        stack = contextlib.ExitStack()
        self.addCleanup(stack.close)
        stack.enter_context(mock.patch.dict(sys.modules, modules))
        stack.enter_context(mock.patch.object(scopes, "python_tier", self.sink))
        self.add_root = stack.enter_context(mock.patch.object(location, "add_root"))
        self.warnings = stack.enter_context(contextlib.redirect_stderr(io.StringIO()))

    def test_absent(self):
        with (
            mock.patch("importlib.util.find_spec", return_value=None),
            mock.patch.dict(os.environ, clear=True),
        ):
            backend._install()
            self.assertEqual(self.warnings.getvalue(), "")
            os.environ["OPTRACE_BACKENDS"] = "triton"
            backend._install()
        self.assertIn("Triton is not installed", self.warnings.getvalue())

    def test_nothing_to_mark_with(self):
        with mock.patch.object(scopes, "ensure_python_tier", side_effect=OSError):
            backend._instrument(TRITON)
        self.sink.mark.assert_not_called()
        self.assertIn("ROCTX bindings not found", self.warnings.getvalue())

    def test_root(self):
        backend._instrument(TRITON)
        self.add_root.assert_called_once_with("/opt/fake/triton")
        self.assertEqual(self.sink.mark.call_args.args[:2], (self.jit, "run"))

    def test_names(self):
        for fields, name in [
            ({"name": "direct"}, "direct"),
            ({"name": "", "metadata": {"name": "meta_name"}}, "meta_name"),
            ({"fn": SimpleNamespace(__name__="fn_name")}, "fn_name"),
            ({}, "<triton_kernel>"),
        ]:
            self.assertEqual(launches.kernel_name(SimpleNamespace(**fields)), name)

    def test_no_entry_point(self):
        del self.jit.run
        launches.install()
        self.assertIn("no entry point", self.warnings.getvalue())


if __name__ == "__main__":
    unittest.main()
