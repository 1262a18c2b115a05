"""Loads the C++ tier, which `optrace` builds and caches for this torch."""

from __future__ import annotations

import ctypes
import os
import subprocess

import torch

from _optrace import agent


class UnavailableError(Exception):
    pass


def load() -> agent.Sink:
    try:
        shim = ctypes.PyDLL(_build())
    except (KeyError, OSError) as error:
        raise UnavailableError(repr(error)) from error
    install = agent.library.optrace_install
    install.restype = ctypes.c_bool
    if not install(shim.optrace_shim_install, shim.optrace_shim_switch):
        raise UnavailableError("torch refused the RecordFunction callback")
    return agent.Sink(shim.optrace_shim_push, shim.optrace_shim_pop)


def _build() -> str:
    result = subprocess.run(
        [
            os.environ["OPTRACE_EXECUTABLE"],
            "build-shim",
            f"--torch-folder={os.path.dirname(torch.__file__)}",
            f"--torch-version={torch.__version__} {torch.version.git_version}",
            f"--cxx11-abi={int(torch._C._GLIBCXX_USE_CXX11_ABI)}",
        ],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    # The status is no guide: it reads as 0 in a program that ignores SIGCHLD.
    if not result.stdout:
        message = result.stderr.decode(errors="replace").strip()
        raise UnavailableError(message.removeprefix("optrace: error: "))
    return os.fsdecode(result.stdout)
