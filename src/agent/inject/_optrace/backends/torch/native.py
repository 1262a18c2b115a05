"""Loads the C++ tier, which `optrace` builds and caches for this torch, or else the fallback."""

from __future__ import annotations

import ctypes
import os
import re
import subprocess

import torch

from _optrace import agent, hooks

# What src/agent/torch/fallback.rs takes for granted of ATen/record_function.h, without spaces.
_ASSUMED = (
    "RecordScope:uint8_t{FUNCTION=0,BACKWARD_FUNCTION,TORCHSCRIPT_FUNCTION,KERNEL_FUNCTION_DTYPE,"
    "CUSTOM_CLASS,BUILD_FEATURE,LITE_INTERPRETER,USER_SCOPE,",
    "StartCallback=std::unique_ptr<ObserverContext>(*)(constRecordFunction&);",
    "EndCallback=void(*)(constRecordFunction&,ObserverContext*);",
    "private:StartCallbackstart_;EndCallbackend_;doublesampling_prob_=1.0;"
    "std::array<bool,static_cast<size_t>(RecordScope::NUM_SCOPES)>scopes_={};"
    "boolneeds_inputs_=false;boolneeds_outputs_=false;boolneeds_ids_=false;};",
)


class UnavailableError(Exception):
    pass


def load() -> tuple[agent.Sink, object]:
    """Gives the tier's sink, and its switch for `optrace_control_operators`."""
    try:
        shim = ctypes.PyDLL(_build())
    except (KeyError, OSError) as error:
        raise UnavailableError(repr(error)) from error
    install = agent.library.optrace_install
    install.restype = ctypes.c_bool
    if not install(shim.optrace_shim_install, hooks.MAY_PATCH):
        raise UnavailableError("torch refused the RecordFunction callback")
    return agent.Sink(shim.optrace_shim_push, shim.optrace_shim_pop), shim.optrace_shim_switch


def start_fallback() -> None:
    """See src/agent/torch/fallback.rs. Python's scopes then go straight to the agent."""
    folder = os.path.dirname(torch.__file__)
    _check_header(os.path.join(folder, "include/ATen/record_function.h"))
    start = agent.library.optrace_start_fallback
    start.restype = ctypes.c_char_p
    library = os.fsencode(os.path.join(folder, "lib/libtorch_cpu.so"))
    if (reason := start(library, ctypes.PYFUNCTYPE(None)(_exercise))) is not None:
        raise UnavailableError(reason.decode())


def _check_header(path: str) -> None:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            code = re.sub(r"//[^\n]*|\s", "", file.read())
    except OSError:
        return  # Some images delete the headers. The agent's trial still runs.
    if not all(part in code for part in _ASSUMED):
        raise UnavailableError(f"{path} declares a callback that it does not know")


def _exercise() -> None:
    record = torch.autograd._record_function_with_args_enter("optrace.trial")
    torch.empty(0, device="cpu")
    torch.autograd._record_function_with_args_exit(record)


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
