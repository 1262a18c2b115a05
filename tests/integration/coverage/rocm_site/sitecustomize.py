"""Passes a CPU's torch off as a ROCm build with a GPU, to the harness's scripts alone.

Tensors stay on the CPU. torch.profiler's record gets the work that the stand-in rocprofv3 makes
up: a kernel for each `aten::mul` and `aten::add`, and a copy for each `aten::copy_`.
"""

import contextlib
import importlib.machinery
import sys

WORK = {
    "aten::mul": ("hipLaunchKernel", "void mul<2ul>(float*)"),
    "aten::add": ("hipModuleLaunchKernel", "add_kernel"),
    "aten::copy_": ("hipMemcpyAsync", "Memcpy DtoD (Device -> Device)"),
}


def patch_make(make):
    make.use_device = lambda name: None
    if "arguments-" in sys.argv[-1]:
        make.torch.cuda.synchronize = lambda: None
    if sys.argv[-1].endswith("discovery.json"):
        make.torch.version.hip = "7.2.0"
        make.torch.cuda.is_available = lambda: True
        make.torch.cuda.get_device_name = lambda: "AMD Instinct stand-in"


def patch_reference(reference):
    plain = reference.observe

    @contextlib.contextmanager
    def observe(options):
        with plain(options):
            yield
        report = reference.log.report
        for operator in [event for event in report["events"] if event["name"] in WORK]:
            for kind, name in zip(("runtime", "gpu"), WORK[operator["name"]], strict=True):
                added = {"kind": kind, "name": name, "linked": operator["id"]}
                report["events"].append(operator | added)

    reference.observe = observe


class Finder:
    @staticmethod
    def find_spec(name, path, _target=None):
        patches = {
            "optrace_coverage.make": patch_make,
            "optrace_coverage.reference": patch_reference,
        }
        if name not in patches:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        load = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (load(module), patches[name](module))
        return spec


sys.meta_path.insert(0, Finder)
