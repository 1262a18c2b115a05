"""A call with its arguments, and the changes that make a variant of it.

No change touches indices or masks, and none leaves a tensor less memory than its shape needs. So an
operator that ignores strides still stays inside its inputs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

# An argument's position, or its keyword.
Key = int | str


class Call:
    def __init__(self, function: Any, /, *plain: Any, **named: Any) -> None:
        self.function = function
        self.arguments: dict[Key, Any] = dict([*enumerate(plain), *named.items()])
        self.leaves: list[Tensor] = []

    def run(self) -> Any:
        """An operator that returns nothing works on its arguments."""
        plain = [value for key, value in self.arguments.items() if isinstance(key, int)]
        named = {key: value for key, value in self.arguments.items() if isinstance(key, str)}
        returned = self.function(*plain, **named)
        return list(self.arguments.values()) if returned is None else returned

    def keys(self, is_wanted: Callable[[Any], object]) -> set[Key]:
        """Both keys of each such parameter of the schema. A public function has no schema."""
        parameters = self.function._schema.arguments if hasattr(self.function, "_schema") else []
        return {key for at, it in enumerate(parameters) if is_wanted(it) for key in (at, it.name)}

    def written(self) -> set[Key]:
        return self.keys(lambda it: it.alias_info and it.alias_info.is_write) | {"out"}

    def having(self, is_wanted: Callable[[Tensor], object]) -> list[Key]:
        return [key for key, it in self.arguments.items() if any(map(is_wanted, tensors(it)))]

    def replace(self, keys: Iterable[Key], change: Callable[[Tensor], Tensor]) -> None:
        def changed(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return type(value)(map(changed, value))
            return change(value) if isinstance(value, Tensor) else value

        self.arguments.update({key: changed(self.arguments[key]) for key in keys})


def tensors(value: Any) -> list[Tensor]:
    if isinstance(value, (list, tuple)):
        return [tensor for each in value for tensor in tensors(each)]
    return [value] if isinstance(value, Tensor) else []


def is_dense(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)


def _has_fractions(tensor: Tensor) -> bool:
    return bool(tensor.dtype.is_floating_point or tensor.dtype.is_complex)


def _is_a_matrix(tensor: Tensor) -> bool:
    return is_dense(tensor) and _has_fractions(tensor) and tensor.dim() >= 2


def retype(call: Call, dtype: torch.dtype) -> None:
    """For a recipe that ignores REAL: a factory, or one whose tensors all have some fixed type."""
    dtypes = {tensor.dtype for tensor in tensors(list(call.arguments.values()))}
    if not dtypes and call.keys(lambda it: it.name == "dtype" and it.kwarg_only):
        call.arguments["dtype"] = dtype
    elif len(dtypes) == 1 and dtype not in dtypes:
        call.replace(call.arguments, lambda it: it.to(dtype))


def broadcast(call: Call) -> None:
    """The last input repeats its first row, with a stride of 0."""
    written = call.written()
    inputs = [key for key in call.having(_is_a_matrix) if key not in written]
    call.replace(inputs[-1:], _repeating)


def _repeating(tensor: Tensor) -> Tensor:
    strides = [0, *tensor.stride()[1:]]
    return tensor.as_strided(tensor.shape, strides) if _is_a_matrix(tensor) else tensor


def transposed(call: Call) -> None:
    """Only the first input, so that the layouts differ."""
    first = call.having(_is_a_matrix)[:1]
    call.replace(first, lambda it: it.mT.contiguous().mT if _is_a_matrix(it) else it)


def channels_last(call: Call) -> None:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}

    def relaid(tensor: Tensor) -> Tensor:
        is_an_image = _is_a_matrix(tensor) and tensor.dim() in formats
        return tensor.contiguous(memory_format=formats[tensor.dim()]) if is_an_image else tensor

    call.replace(call.arguments, relaid)


def differentiate(call: Call, most: int | None = None) -> None:
    """Asks for the gradients of all arguments that can have one, or of the first few."""
    fixed = call.keys(lambda it: it.name.startswith("running_") or it.name.endswith("mask"))
    keys = [key for key in call.having(_has_fractions) if key not in fixed][:most]
    call.replace(keys, lambda it: it.detach().requires_grad_() if _has_fractions(it) else it)
    call.leaves = [it for key in keys for it in tensors(call.arguments[key]) if it.requires_grad]
    call.replace(sorted(call.written() & set(keys), key=str), Tensor.clone)


def losses(returned: Any) -> list[Tensor]:
    """They hand each result a gradient with its own layout, as a next layer would."""
    results = [it for it in tensors(returned) if it.grad_fn]
    results = [it for it in results if "NotImplemented" not in it.grad_fn.name()]
    return [(it * it.detach()).sum().real for it in results]
