"""Tells one torch's headers from another's. `.ci/layouts.py` runs this file by itself."""

from __future__ import annotations

import hashlib
import os

# Those that declare what src/agent/torch/layout.cpp measures, or a member in front of it.
_THAT_MATTER = """
    ATen/SequenceNumber.h ATen/record_function.h
    ATen/core/List.h ATen/core/TensorBase.h ATen/core/function_schema.h ATen/core/ivalue.h
    ATen/core/ivalue_inl.h ATen/core/operator_name.h
    ATen/core/boxing/BoxedKernel.h ATen/core/boxing/KernelFunction.h
    ATen/core/dispatch/CppSignature.h ATen/core/dispatch/Dispatcher.h
    ATen/core/dispatch/OperatorEntry.h ATen/core/dispatch/RegistrationHandleRAII.h
    c10/core/DispatchKey.h c10/core/DispatchKeySet.h c10/core/Storage.h c10/core/TensorImpl.h
    c10/core/impl/PyObjectSlot.h c10/core/impl/SizesAndStrides.h
    c10/util/ArrayRef.h c10/util/SmallVector.h c10/util/ThreadLocalDebugInfo.h
    c10/util/intrusive_ptr.h
""".split()


def digest(torch_folder: str) -> str | None:
    """Gives None if the torch has none of them, as in an image that deletes the headers."""
    whole, found = hashlib.sha256(), False
    for name in _THAT_MATTER:
        try:
            with open(os.path.join(torch_folder, "include", name), "rb") as file:
                whole.update(file.read())
        except FileNotFoundError:
            continue
        found = True
    return whole.hexdigest()[:16] if found else None
