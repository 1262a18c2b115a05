"""Starts the C++ tier with this torch's layout, or else the fallback; see src/agent/torch."""

from __future__ import annotations

import ctypes
import os
import re
import subprocess
from typing import Any

import torch

from _optrace import agent, hooks, settings
from _optrace.backends.torch import headers

_PACKAGE = os.path.dirname(torch.__file__)
LIBRARY = os.fsencode(os.path.join(_PACKAGE, "lib/libtorch_cpu.so"))
# It has `include` and `lib`. Conda keeps both in its prefix, and links to the library from here.
_FOLDER = (
    _PACKAGE
    if os.path.isdir(os.path.join(_PACKAGE, "include/ATen"))
    else os.path.dirname(os.path.dirname(os.fsdecode(os.path.realpath(LIBRARY))))
)
_ABI = int(torch._C._GLIBCXX_USE_CXX11_ABI)
_Exercise = ctypes.PYFUNCTYPE(None)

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


class _Specimens(ctypes.Structure):
    """See src/agent/torch/probe.rs."""

    _fields_ = (
        ("exercise", _Exercise),
        *((name, ctypes.c_size_t) for name in ("tensor", "tensor_keys", "group")),
        ("masks", ctypes.c_size_t * 4),
    )


def start() -> agent.Sink:
    try:
        row = _known_layout() or _measure_layout()
        _tell_dtypes()
        # A program that is already running may be inside any of torch's modes.
        with (
            torch._C.DisableTorchFunction(),
            torch._C._DisableTorchDispatch(),
            torch._C._DisableFuncTorch(),
            torch.inference_mode(False),
        ):
            _start_if_probed(row)
    except (AttributeError, KeyError, OSError, RuntimeError, TypeError) as error:
        raise UnavailableError(repr(error)) from error
    return agent.Sink(agent.library.optrace_push_for_torch, agent.library.optrace_pop_for_torch)


def start_fallback() -> None:
    """See src/agent/torch/fallback.rs. Python's scopes then go straight to the agent."""
    _check_header(os.path.join(_FOLDER, "include/ATen/record_function.h"))
    require(agent.library.optrace_start_fallback, LIBRARY, _Exercise(_exercise_fallback))


def require(function: Any, *arguments: object) -> None:
    """Calls a function of the agent's that gives the reason why it failed, or null."""
    function.restype = ctypes.c_char_p
    if (reason := function(*arguments)) is not None:
        raise UnavailableError(reason.decode())


def address_of(bound: object) -> int:
    """That of the C++ object which a pybind11 object stands for. It is only ever compared."""
    return ctypes.c_size_t.from_address(id(bound) + object.__basicsize__).value


def _known_layout() -> bytes | None:
    digest = headers.digest(_FOLDER)
    name = f"headers={digest}" if digest else f"commit={torch.version.git_version}"
    find = agent.library.optrace_known_layout
    find.restype = ctypes.c_char_p
    row: bytes | None = find(f"{name} cxx11_abi={_ABI}".encode())
    return row


def _measure_layout() -> bytes:
    result = subprocess.run(
        [
            settings.environment()["OPTRACE_EXECUTABLE"],
            "measure-torch",
            f"--torch-folder={_FOLDER}",
            f"--torch-version={torch.__version__} {torch.version.git_version}",
            f"--cxx11-abi={_ABI}",
        ],
        env=settings.environment(),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    # The status is no guide: it reads as 0 in a program that ignores SIGCHLD.
    if not result.stdout:
        message = result.stderr.decode(errors="replace").strip().removeprefix("optrace: error: ")
        raise UnavailableError(
            f"optrace does not know this build of torch {torch.__version__}, and {message}"
        )
    return result.stdout


def _tell_dtypes() -> None:
    for dtype in {value for value in list(vars(torch).values()) if type(value) is torch.dtype}:
        # A `THPDtype` starts with its `ScalarType`.
        number = ctypes.c_uint8.from_address(id(dtype) + object.__basicsize__).value
        name = str(dtype).removeprefix("torch.").encode()
        agent.library.optrace_add_dtype(number, name, dtype.itemsize)


def _start_if_probed(row: bytes) -> None:
    core, keys = torch._C, torch._C.DispatchKey
    tensor = torch.empty(2, 3, dtype=torch.int16, device="cpu")
    group = torch.distributed.ProcessGroup(0, 1) if torch.distributed.is_available() else None
    inputs = tensor, [tensor, tensor], 7, True, None if group is None else group.boxed()

    def exercise() -> None:
        record = torch.autograd._record_function_with_args_enter("optrace.probe", *inputs)
        tensor.transpose(0, 1)
        torch.autograd._record_function_with_args_exit(record)

    masks = (
        core.DispatchKeySet(keys.Dense),
        core.DispatchKeySet(keys.NestedTensor),
        core.DispatchKeySet(keys.Sparse),
        core._dispatch_keyset_full_after(keys.BackendSelect),
    )
    specimens = _Specimens(
        _Exercise(exercise),
        tensor._cdata,
        core._dispatch_keys(tensor).raw_repr(),
        0 if group is None else address_of(group),
        tuple(mask.raw_repr() for mask in masks),
    )
    require(
        agent.library.optrace_start_tier, LIBRARY, row, ctypes.byref(specimens), hooks.MAY_PATCH
    )


def _check_header(path: str) -> None:
    try:
        with open(path, encoding="utf-8", errors="replace") as file:
            code = re.sub(r"//[^\n]*|\s", "", file.read())
    except OSError:
        return  # Some images delete the headers. The agent's trial still runs.
    if not all(part in code for part in _ASSUMED):
        raise UnavailableError(f"{path} declares a callback that it does not know")


def _exercise_fallback() -> None:
    record = torch.autograd._record_function_with_args_enter("optrace.trial")
    torch.empty(0, device="cpu")
    torch.autograd._record_function_with_args_exit(record)
