"""Runs the registered cases in order, and logs what became of each."""

from __future__ import annotations

import argparse
import contextlib
import faulthandler
import json
import resource
import signal
import sys
import warnings
from collections.abc import Callable, Iterator

import torch

from optrace_coverage import driver, library, log, machine, make, marks, outside, results, startup
from optrace_coverage.marks import Context

# TorchScript settles on its final graph at the third call. An operator learns all in its first.
WARM_UPS = 3
OPERATOR_WARM_UPS = 1
OPERATOR_PREFIX = "torch.ops."
VARIANT = "+"
CASE_PREFIX = "optrace.case "
BEGIN_PREFIX = "optrace.begin "
END_PREFIX = "optrace.end "
FIRST_PROBE, LAST_PROBE = "probe.first", "probe"
IMPORTING = "import"
# The cases that start threads of their own, which torch.profiler follows only if it is asked to.
WATCH_ALL_THREADS: set[str] = set()
# The cases that run dynamo, which would compile the tracer of lines too.
COMPILING: set[str] = set()

Rounds = Iterator[Context]
Case = Callable[[Rounds], None]
# Watches a whole case, and adds what it saw to the report.
Observer = Callable[[argparse.Namespace], Context]

_cases: dict[str, Case] = {}
_imported: list[str] = []
_seed = 0
# Whether this process overwrites the GPU's free memory before each operator.
scribbles = False
# Gives the case of some variants, from its name and the file of `--variants`.
find_variants: Callable[[str, str | None], Case] | None = None


def seed() -> int:
    return _seed


def configure(seed: int, device: str) -> None:
    global _seed
    _seed = seed
    make.use_device(device)
    # torch.profiler does not follow operators into the intra-op thread pool.
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    startup.set_variables()
    marks.follow_modules()


def import_modules(modules: list[str], folder: str) -> None:
    """Two ranges fence off whatever the modules run, as it belongs to no case."""
    marks.instant(BEGIN_PREFIX + IMPORTING)
    make.reseed(_seed, IMPORTING)
    library.load(modules, folder)
    synchronize()
    marks.instant(END_PREFIX + IMPORTING)
    _imported.extend(modules)
    torch.set_num_threads(1)


def case(name: str) -> Callable[[Case], Case]:
    def register(function: Case) -> Case:
        _cases[name] = function
        return function

    return register


def synchronize() -> None:
    if make.device.type == "cuda":
        with marks.calling("torch.cuda.synchronize"):
            torch.cuda.synchronize()


@contextlib.contextmanager
def _measured(name: str, options: argparse.Namespace) -> Iterator[None]:
    synchronize()
    if scribbles and name.startswith(OPERATOR_PREFIX) and VARIANT not in name:
        driver.scribble_on_free_memory()
    is_ncus = options.profiler == "emit-nvtx"
    observer = outside.emit_nvtx(CASE_PREFIX + name) if is_ncus else contextlib.nullcontext()
    with observer, marks.timed(CASE_PREFIX + name):
        yield
        synchronize()


def _rounds(name: str, options: argparse.Namespace) -> Rounds:
    warm_ups = OPERATOR_WARM_UPS if name.startswith(OPERATOR_PREFIX) else WARM_UPS
    for _ in range(0 if VARIANT in name else warm_ups):
        make.reseed(_seed, name)
        yield contextlib.nullcontext()
        results.forget()
    make.reseed(_seed, name)
    yield _measured(name, options)
    log.report["results"] = results.digest()


def _run(name: str, observe: Observer, options: argparse.Namespace) -> None:
    log.report = {"case": name, "done": True}
    if _imported:
        log.report["imported"] = _imported
    results.forget()
    marks.threads.clear()
    try:
        with observe(options):
            marks.instant(BEGIN_PREFIX + name)
            if options.wait and name == FIRST_PROBE and not COMPILING.isdisjoint(options.cases):
                startup.load_compiler(make.device.type == "cuda")
            make.reseed(_seed, name)
            _cases[name](_rounds(name, options))
            if name == LAST_PROBE:
                log.report.update(machine.describe(make.device))
            synchronize()
            marks.instant(END_PREFIX + name)
    except Exception as error:
        log.report["error"] = f"{type(error).__name__}: {str(error).strip()[:400]}"
        synchronize()  # raises if the GPU is dead: no later case could be trusted
    log.report["threads"] = sorted(marks.threads | machine.threads())


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    flag = parser.add_argument
    flag("--log", help="where the results go (default: standard output)")
    flag("--crash-in", metavar="CASE", help="die in this case, for the self-test")
    flag("--profiler", choices=["emit-nvtx", "rocprof-compute"], help="run under it")
    flag("--scribble", action="store_true", help="overwrite free GPU memory before each operator")
    flag("--shapes", action="store_true", help="have torch.profiler record operators' inputs")
    flag("--variants", metavar="FILE", help="which variants each CASE+variants runs")
    flag("--wait", action="store_true", help="after one case, read which to leave out from stdin")
    flag("cases", nargs="*", metavar="CASE", help="default: all")
    return parser.parse_args()


def _found(names: list[str], options: argparse.Namespace) -> list[str]:
    for name in names:
        if find_variants and VARIANT in name:
            with contextlib.suppress(KeyError):
                _cases[name] = find_variants(name, options.variants)
        if name not in _cases:
            sys.exit(f"there is no case {name}")
    return names


def _names(options: argparse.Namespace) -> Iterator[str]:
    """With `--wait`, this process has started before the run that tells which cases can run."""
    names = options.cases or list(_cases)
    if options.wait:
        yield from _found(names[:1], options)
        left_out = set(sys.stdin.read().splitlines())
        names = [name for name in names[1:] if name not in left_out]
    yield from _found(names, options)


def main(observe: Observer = lambda _options: contextlib.nullcontext()) -> None:
    global scribbles
    options = _options()
    scribbles = options.scribble and driver.is_in_use()
    if options.profiler == "rocprof-compute":
        marks.new_range = outside.roctx_range
    faulthandler.enable()  # a crash then shows its line
    with open(options.log, "w") if options.log else contextlib.nullcontext(sys.stdout) as file:
        for name in _names(options):
            print(json.dumps({"case": name, "done": False}), file=file, flush=True)
            if name == options.crash_in:
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                signal.raise_signal(signal.SIGSEGV)
            _run(name, observe, options)
            print(json.dumps(log.report, separators=(",", ":")), file=file, flush=True)
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
