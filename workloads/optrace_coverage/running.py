"""Runs the registered cases in order, and logs what became of each."""

from __future__ import annotations

import argparse
import contextlib
import faulthandler
import json
import os
import resource
import signal
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.profiler import record_function

from optrace_coverage import machine, make, outside

# TorchScript settles on its final graph at the third call.
WARM_UPS = 3
CASE_PREFIX = "optrace.case "
MARKED_RANGE = "optrace.marked"
MODULE_PREFIX = "optrace.module "
CALL_PREFIX = "optrace.call "
LAST_PROBE = "probe"
# The cases that start threads of their own, which torch.profiler follows only if it is asked to.
WATCH_ALL_THREADS: set[str] = set()

Report = dict[str, Any]
Context = contextlib.AbstractContextManager[object]
Rounds = Iterator[Context]
Case = Callable[[Rounds], None]
# Watches the measured round, and adds what it saw to the report.
Observer = Callable[[Report], Context]

_cases: dict[str, Case] = {}
_open_modules: list[Context] = []
_range: Callable[[str], Context] = record_function
_seed = 0
_expected: dict[str, Any] = {}


def configure(seed: int, device: str) -> None:
    global _seed
    _seed = seed
    make.use_device(device)
    # torch.profiler does not follow operators into the intra-op thread pool.
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name, value in {
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "TORCHINDUCTOR_COMPILE_THREADS": "1",
        "TORCHINDUCTOR_VEC_ISA_OK": "0",  # or every process spends 15 s on probing the CPU
        "TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0",
    }.items():
        os.environ.setdefault(name, value)
    torch.nn.modules.module.register_module_forward_pre_hook(_enter_module)
    torch.nn.modules.module.register_module_forward_hook(_leave_module, always_call=True)


def _enter_module(module: object, _inputs: object) -> None:
    """Opens a range that says which marker must lie directly around it, and at which line."""
    caller = sys._getframe(1)
    while caller.f_back and caller.f_globals.get("__package__") != __package__:
        caller = caller.f_back
    location = f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno}"
    name = f"{MODULE_PREFIX}nn.Module.{type(module).__name__}.forward {location}"
    _open_modules.append(_range(name))
    _open_modules[-1].__enter__()


def _leave_module(_module: object, _inputs: object, _output: object) -> None:
    _open_modules.pop().__exit__(None, None, None)


def case(name: str) -> Callable[[Case], Case]:
    def register(function: Case) -> Case:
        _cases[name] = function
        return function

    return register


def _callers_next_line() -> str:
    caller = sys._getframe(2)
    return f"{os.path.basename(caller.f_code.co_filename)}:{caller.f_lineno + 1}"


def marked(marker: str) -> Context:
    """Says that the next line must get this marker, which is the one that the case is about."""
    _expected.update(name=marker, location=_callers_next_line())
    return _range(MARKED_RANGE)


def calling(marker: str) -> Context:
    """Says the same in a scenario, which may do so any number of times and on any thread."""
    return _range(f"{CALL_PREFIX}{marker} {_callers_next_line()}")


def synchronize() -> None:
    if make.device.type == "cuda":
        torch.cuda.synchronize()


@contextlib.contextmanager
def _measured(name: str, observer: Context) -> Iterator[None]:
    synchronize()
    with observer, _range(CASE_PREFIX + name):
        yield
        synchronize()


def _rounds(name: str, observer: Context) -> Rounds:
    for index in range(WARM_UPS + 1):
        make.reseed(_seed, name)
        yield _measured(name, observer) if index == WARM_UPS else contextlib.nullcontext()


def _unobserved(_report: Report) -> Context:
    return contextlib.nullcontext()


def _under_ncu(report: Report) -> Context:
    return outside.emit_nvtx(CASE_PREFIX + report["case"])


def _run(name: str, observe: Observer) -> Report:
    report: Report = {"case": name, "done": True}
    _expected.clear()
    try:
        make.reseed(_seed, name)
        _cases[name](_rounds(name, observe(report)))
    except Exception as error:
        report["error"] = f"{type(error).__name__}: {str(error).strip()[:400]}"
        synchronize()  # raises if the GPU is dead: no later case could be trusted
    if _expected:
        report["marker"] = dict(_expected)
    if name == LAST_PROBE and make.device.type == "cuda":
        report["tracer"] = machine.tracer()
    return report


def main(observe: Observer = _unobserved) -> None:
    global _range
    parser = argparse.ArgumentParser()
    parser.add_argument("--log", help="where the results go (default: standard output)")
    parser.add_argument("--crash-in", metavar="CASE", help="die in this case, for the self-test")
    parser.add_argument("--profiler", choices=["emit-nvtx", "rocprof-compute"], help="run under it")
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    options = parser.parse_args()
    for unknown in set(options.cases) - set(_cases):
        parser.error(f"there is no case {unknown}")
    if options.profiler == "emit-nvtx":
        observe = _under_ncu
    elif options.profiler == "rocprof-compute":
        _range = outside.roctx_range
    faulthandler.enable()  # a crash then shows its line
    with open(options.log, "w") if options.log else contextlib.nullcontext(sys.stdout) as log:
        for name in options.cases or _cases:
            print(json.dumps({"case": name, "done": False}), file=log, flush=True)
            if name == options.crash_in:
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                signal.raise_signal(signal.SIGSEGV)
            print(json.dumps(_run(name, observe)), file=log, flush=True)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
