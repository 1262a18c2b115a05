"""Describes this torch: `python -m optrace_coverage.discover [LIBRARY] OUTPUT`."""

from __future__ import annotations

import hashlib
import json
import platform
import sys
import traceback
from pathlib import Path
from typing import Any

import torch

import scenario_programs
from optrace_coverage import compilers, library, machine, scenarios, structural
from scenario_programs import registry

_COMPOSITE_KEYS = (
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)


def overloads(namespaces: list[str], *keys: str) -> list[str]:
    """The case name of each of their overloads that has a kernel for one of these dispatch keys.
    Without keys, of all."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    return [
        "torch.ops." + name.replace("::", ".")
        for name in torch._C._dispatch_get_all_op_names()
        if name.partition("::")[0] in namespaces
        and (not keys or any(has_kernel(name, key) for key in keys))
    ]


def _import(request: dict[str, Any]) -> dict[str, str]:
    try:
        files = library.load(request["imports"], request["folder"])
    except (Exception, SystemExit):
        return {"import_error": traceback.format_exc(limit=-1).strip()}
    contents = b"".join(Path(file).read_bytes() for file in files)
    return {"imports_hash": hashlib.sha256(contents).hexdigest()}


def _absent() -> list[str]:
    """The cases whose function this torch has withdrawn, or does not have yet."""
    scripted = ["torch.jit.script", "torch.jit.trace", "scenario.fault.forked_script"]
    gloo_is_too_old = torch.__version__ < "2.7" and not torch.cuda.is_available()
    return [
        *scripted * (not hasattr(torch.jit, "script")),
        *["torch.distributed.reduce_scatter"] * gloo_is_too_old,
    ]


def main(output: str, request_file: str | None = None) -> None:
    request = json.loads(Path(request_file).read_text()) if request_file else {}
    imported = _import(request) if request else {}
    namespaces = request.get("namespaces", ["aten"])
    aten, others = ["aten"] * ("aten" in namespaces), [it for it in namespaces if it != "aten"]
    names = torch._C._dispatch_get_all_op_names()
    facts = {
        **imported,
        "namespaces": sorted({name.partition("::")[0] for name in names}),
        "python": platform.python_version(),
        "torch": torch.__version__,
        "rocm": torch.version.hip is not None,
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "gpu_bytes": machine.gpu_bytes(),
        "driver": machine.driver() if torch.cuda.is_available() else None,
        "cpu_overloads": overloads(aten, "CPU") + overloads(others, "CPU", "QuantizedCPU"),
        "gpu_overloads": overloads(aten, "CUDA") + overloads(others, "CUDA", "QuantizedCUDA"),
        # A library's operator for another device is a case too, so that its skip says so.
        "composite_overloads": overloads(aten, *_COMPOSITE_KEYS) + overloads(others),
        "structural": list(structural.CASES),
        "scenarios": [*scenarios.CASES, *scenario_programs.names()],
        "absent": _absent(),
        "need_a_gpu": [*structural.NEED_A_GPU, *scenarios.NEED_A_GPU, *registry.NEED_A_GPU],
    }
    written_out = [*structural.CASES, *scenarios.CASES, *scenario_programs.names()]
    for device in ("cpu", "gpu"):
        facts[f"{device}_lacks_a_compiler"] = compilers.lacking(device, written_out)
    with open(output, "w") as file:
        json.dump(facts, file)


if __name__ == "__main__":
    main(sys.argv[-1], *sys.argv[1:-1])
