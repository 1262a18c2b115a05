"""Calls at the sizes of real models, for the operators in which those spend their time.

A library picks its kernel by a problem's size, so a square of any one side reaches few of them.
These are the usual widths of transformers, and the usual pyramid of a net for 224 x 224 images.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, bfloat16, float16, float32

from optrace_coverage import make
from optrace_coverage.variants.calls import Call

aten = torch.ops.aten

WIDTHS = (768, 1024, 2048, 4096)
# In one step: of decoding, of a prompt, and of training.
TOKENS = (1, 8, 32, 128, 512, 2048, 4096)
VOCABULARY = 32000
# The channels and the side of each stage.
PYRAMID = ((64, 56), (128, 28), (256, 14), (512, 7))
BATCHES = (32, 128)
# What autocast gives an image.
IMAGE_FORMS = tuple(
    itertools.product((float16, bfloat16), (torch.contiguous_format, torch.channels_last))
)


class Model(NamedTuple):
    inputs: tuple[Any, ...]  # a function and its arguments
    backward: bool = False


Models = Iterator[Model]
_tables: dict[str, Callable[[Any], Models]] = {}


def _serves(*overloads: str) -> Callable[[Callable[[Any], Models]], Callable[[Any], Models]]:
    def register(table: Callable[[Any], Models]) -> Callable[[Any], Models]:
        _tables.update((f"torch.ops.aten.{overload}", table) for overload in overloads)
        return table

    return register


@functools.cache
def of(case: str) -> dict[str, Model]:
    """By their labels."""
    if case not in _tables:
        return {}
    operator, _, overload = case.removeprefix("torch.ops.aten.").partition(".")
    function = getattr(getattr(aten, operator), overload or "default")
    return {_label(model): model for model in _tables[case](function)}


def _label(model: Model) -> str:
    def word(value: object) -> str:
        text = "x".join(map(str, value)) if isinstance(value, list) else str(value)
        return text.removeprefix("torch.").replace("contiguous_format", "")

    maker, _function, *arguments = model.inputs
    words = [maker.__name__, *map(word, arguments), "backward" * model.backward]
    return "-".join(filter(None, words))


def _fit(*sizes: int, by: int = 32) -> list[int]:
    """One core would take minutes over them, and has no kernels to choose from."""
    return [max(size // by, min(size, 2)) if make.device.type == "cpu" else size for size in sizes]


def _drawn(
    shape: Sequence[int],
    dtype: torch.dtype,
    form: torch.memory_format = torch.contiguous_format,
    limit: float = 1.0,
) -> Tensor:
    """Around 0, so that long sums stay within half precision."""
    tensor = torch.empty(shape, dtype=dtype, device=make.device, memory_format=form)
    return tensor.uniform_(-limit, limit)


def _indices(count: int, high: int) -> Tensor:
    return torch.randint(high, [count], device=make.device)


# Matrix products


def layer(function: Any, dtype: torch.dtype, sizes: list[int], extra: str = "") -> Call:
    tokens, inputs, outputs = sizes
    weight = _drawn([outputs, inputs], dtype, limit=inputs**-0.5)
    bias = _drawn([outputs], dtype) if extra == "bias" else None
    return Call(function, _drawn([tokens, inputs], dtype), weight, bias)


@_serves("linear")
def _linear(function: Any) -> Models:
    for tokens, width in itertools.product(TOKENS, WIDTHS):
        # A gated layer has two thirds of the usual four widths, and grouped keys have a quarter.
        gated = -(-width * 8 // 3 // 256) * 256
        widening = [(width, it) for it in (width // 4, width, gated, 3 * width, 4 * width)]
        for sizes in [*widening, (gated, width), (4 * width, width), (width, VOCABULARY)]:
            yield Model((layer, function, bfloat16, _fit(tokens, *sizes)), tokens >= 2048)
    for dtype, tokens in itertools.product((bfloat16, float16, float32), (32, 4096)):
        for sizes in ((768, 768), (768, 3072), (3072, 768), (2048, 1000)):
            yield Model((layer, function, dtype, _fit(tokens, *sizes), "bias"), True)


def product(function: Any, dtype: torch.dtype, sizes: list[int]) -> Call:
    *batch, rows, inner, columns = sizes
    right = _drawn([*batch, inner, columns], dtype, limit=inner**-0.5)
    return Call(function, _drawn([*batch, rows, inner], dtype), right)


@_serves("mm")
def _products(function: Any) -> Models:
    """The second is split along its inner side, and the third misses the aligned kernels."""
    sizes = ((4096, 4096, 4096), (128, 16384, 128), (1023, 1023, 1023))
    for dtype, each in itertools.product((bfloat16, float16, float32), sizes):
        yield Model((product, function, dtype, _fit(*each)))


@_serves("bmm")
def _batched_products(function: Any) -> Models:
    """Attention that is written out, in training and in decoding."""
    sizes = ((64, 1024, 64, 1024), (64, 1024, 1024, 64), (64, 1, 128, 1024), (64, 1, 1024, 128))
    for dtype, each in itertools.product((bfloat16, float32), sizes):
        yield Model((product, function, dtype, _fit(*each)), True)


# Attention


def heads(function: Any, dtype: torch.dtype, sizes: list[int], kind: str) -> Call:
    queries, keys, width = sizes
    query = _drawn([4, queries, 16, width], dtype).transpose(1, 2)
    shape = [4, keys, 4 if kind == "grouped" else 16, width]
    key, value = (_drawn(shape, dtype).transpose(1, 2) for _ in range(2))
    mask = _drawn([4, 1, queries, keys], dtype) if kind == "masked" else None
    is_causal = queries > 1 and kind in ("causal", "grouped")
    return Call(function, query, key, value, mask, 0.0, is_causal, enable_gqa=kind == "grouped")


@_serves("scaled_dot_product_attention")
def _attention(function: Any) -> Models:
    """cuDNN compiles a kernel for each of these in every process, so they are few."""
    for dtype, queries, width, kind in [
        (bfloat16, 1024, 64, "causal"),
        (bfloat16, 1024, 128, "grouped"),
        (bfloat16, 1024, 64, "masked"),
        (float16, 1024, 64, "full"),
        (bfloat16, 1, 64, "full"),
        (bfloat16, 1, 64, "masked"),
        (bfloat16, 1, 128, "grouped"),
    ]:
        yield Model((heads, function, dtype, [*_fit(queries, 1024), width], kind), queries > 1)


# Images


def filters(
    function: Any, dtype: torch.dtype, form: torch.memory_format, image: list[int], bank: list[int]
) -> Call:
    """The bank is the number of filters, their side, their stride and their groups."""
    count, side, stride, groups = bank
    depth = image[1] // groups
    weight = _drawn([count, depth, side, side], dtype, form, limit=depth**-0.5 / side)
    padding = [side // 2 * (side % 2)] * 2
    inputs = _drawn(image, dtype, form)
    return Call(function, inputs, weight, None, [stride] * 2, padding, [1, 1], groups)


def _image(batch: int, channels: int, side: int) -> list[int]:
    return [*_fit(batch, by=128), *_fit(channels, side, side, by=8)]


@_serves("conv2d")
def _convolutions(function: Any) -> Models:
    """Each is the inputs, their side, the outputs, and the filters' side and stride."""
    layers = [(3, 224, 64, 7, 2), (3, 224, 768, 16, 16)]
    for channels, side in PYRAMID:
        layers += [(channels, side, channels, 3, 1), (channels, 2 * side, channels, 3, 2)]
        layers += [(channels, side, 4 * channels, 1, 1), (4 * channels, side, channels, 1, 1)]
    for (dtype, form), batch in itertools.product(IMAGE_FORMS, BATCHES):
        for channels, side, outputs, *window in layers:
            bank = [*_fit(outputs, by=8), *window, 1]
            yield Model((filters, function, dtype, form, _image(batch, channels, side), bank), True)
    for dtype, form in [*IMAGE_FORMS, (float32, torch.contiguous_format)]:
        image = _image(32, 128, 28)
        for groups in (1, image[1]):
            yield Model((filters, function, dtype, form, image, [image[1], 3, 1, groups]), True)


def images(function: Any, dtype: torch.dtype, form: torch.memory_format, image: list[int]) -> Call:
    """Under autocast a batch normalisation keeps its parameters in float32."""
    rest: list[Any] = [[3, 3], [2, 2], [1, 1]]
    if function is aten.batch_norm.default:
        rest = [*(make.uniform(image[1:2]) for _ in range(4)), True, 0.1, 1e-5, True]
    elif function is aten.group_norm.default:
        rest = [image[1] // 4, *(make.uniform(image[1:2], dtype) for _ in range(2))]
    elif function is aten.adaptive_avg_pool2d.default:
        rest = [[1, 1]]
    return Call(function, _drawn(image, dtype, form), *rest)


@_serves("batch_norm", "group_norm", "max_pool2d", "adaptive_avg_pool2d")
def _image_layers(function: Any) -> Models:
    for (dtype, form), batch in itertools.product(IMAGE_FORMS, BATCHES):
        for channels, side in [(32, 112), *PYRAMID]:
            yield Model((images, function, dtype, form, _image(batch, channels, side)), True)


# Rows of tokens


def normalised(function: Any, dtype: torch.dtype, shape: list[int]) -> Call:
    count = 2 if function is aten.layer_norm.default else 1
    parameters = [_drawn(shape[1:], dtype) for _ in range(count)]
    return Call(function, _drawn(shape, dtype), shape[1:], *parameters)


@_serves("layer_norm", "rms_norm")
def _normalisations(function: Any) -> Models:
    for dtype, tokens, width in itertools.product((bfloat16, float32), (8, 4096), (1024, 4096)):
        yield Model((normalised, function, dtype, _fit(tokens, width)), tokens > 8)


def reduced(function: Any, dtype: torch.dtype, shape: list[int], axis: str) -> Call:
    dim = 0 if axis == "columns" else -1
    takes_several = function in (aten.sum.dim_IntList, aten.mean.dim)
    return Call(function, _drawn(shape, dtype), [dim] if takes_several else dim)


@_serves("sum.dim_IntList", "mean.dim", "softmax.int", "log_softmax.int", "argmax", "cumsum")
def _reductions(function: Any) -> Models:
    shapes = ((8, 1024), (4096, 1024), (4096, 4096), (8, VOCABULARY))
    for dtype, shape, axis in itertools.product((bfloat16, float32), shapes, ("rows", "columns")):
        backward = function is not aten.argmax.default
        yield Model((reduced, function, dtype, _fit(*shape), axis), backward)


def logits(function: Any, dtype: torch.dtype, shape: list[int]) -> Call:
    rest = {
        aten.cross_entropy_loss.default: [_indices(*shape)],
        aten.topk.default: [min(50, shape[1])],
    }
    return Call(function, _drawn(shape, dtype), *rest.get(function, []))


@_serves("cross_entropy_loss")
def _losses(function: Any) -> Models:
    shapes = ((128, 1000), (2048, VOCABULARY), (512, 4 * VOCABULARY))
    for dtype, shape in itertools.product((bfloat16, float32), shapes):
        yield Model((logits, function, dtype, _fit(*shape)), True)


@_serves("topk", "sort")
def _sampling(function: Any) -> Models:
    for tokens in (1, 32):
        yield Model((logits, function, float32, _fit(tokens, VOCABULARY)))


def table(function: Any, dtype: torch.dtype, sizes: list[int]) -> Call:
    tokens, words, width = sizes
    return Call(function, _drawn([words, width], dtype), _indices(tokens, words))


@_serves("embedding")
def _embeddings(function: Any) -> Models:
    for dtype, tokens in itertools.product((bfloat16, float32), (8, 2048, 8192)):
        yield Model((table, function, dtype, _fit(tokens, VOCABULARY, 1024)), True)


def cast(function: Any, source: torch.dtype, target: torch.dtype, shape: list[int]) -> Call:
    """With three sides, the first two change places."""
    tensor = _drawn(shape, source)
    return Call(function, tensor.transpose(0, 1) if len(shape) == 3 else tensor, target)


def mixed(function: Any, first: torch.dtype, second: torch.dtype, shape: list[int]) -> Call:
    """With three sides, the second input is broadcast."""
    return Call(function, _drawn(shape, first), _drawn(shape[-2:], second))


@_serves("to.dtype", "add.Tensor", "mul.Tensor")
def _mixed_precision(function: Any) -> Models:
    maker = cast if function is aten.to.dtype else mixed
    for half, shape in itertools.product((bfloat16, float16), ((4096, 1024), (8, 512, 1024))):
        yield Model((maker, function, half, float32, _fit(*shape)))
        yield Model((maker, function, float32, half, _fit(*shape)))


def joined(function: Any, dtype: torch.dtype, shape: list[int], kind: str) -> Call:
    """A cache gains a token, or the halves of each head change places."""
    tensor = _drawn(shape, dtype)
    if kind == "cache":
        return Call(function, [tensor, _drawn([*shape[:2], 1, shape[3]], dtype)], 2)
    return Call(function, tensor.chunk(2, -1)[::-1], -1)


@_serves("cat")
def _concatenations(function: Any) -> Models:
    for dtype, kind in itertools.product((bfloat16, float32), ("cache", "halves")):
        yield Model((joined, function, dtype, [*_fit(8, 16, 512), 64], kind))


# Optimizers


def parameters(function: Any, dtype: torch.dtype, sizes: list[int]) -> Call:
    """More tensors, and more of their chunks, than one launch takes."""
    count, width = sizes

    def each() -> list[Tensor]:
        return [make.uniform([width] * (1 + index % 2), dtype) for index in range(count)]

    if function is aten._foreach_norm.Scalar:
        return Call(function, each())
    if function is not aten._fused_adamw_.default:
        return Call(function, each(), each())
    steps = [torch.ones([], device=make.device) for _ in range(count)]
    settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.99, "weight_decay": 0.01, "eps": 1e-8}
    states: tuple[Any, ...] = (each(), each(), each(), each(), [], steps)
    return Call(function, *states, **settings, amsgrad=False, maximize=False)


@_serves("_foreach_add_.List", "_foreach_norm.Scalar", "_fused_adamw_")
def _optimizers(function: Any) -> Models:
    for dtype in (bfloat16, float32):
        yield Model((parameters, function, dtype, _fit(48, 1024)))
