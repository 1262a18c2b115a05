"""Convolution, pooling, padding and resampling. Windows are wider than one element, and outputs
differ in size from inputs, or torch would only copy."""

from __future__ import annotations

import torch

from optrace_coverage import make
from optrace_coverage.families.registry import Given, aten, each, family, named, spatial


def _image(op: str, side: int, real: torch.dtype) -> torch.Tensor:
    return make.uniform([2, 4, *[side] * spatial(op)], real)


@family(r"(?!.*(tbc|overrideable|mps)).*conv(olution|[123]d|_).*")
def convolution(op: str, side: int, real: torch.dtype) -> Given:
    dims = spatial(op)
    groups = 4 if "depthwise" in op else 1
    image = _image(op, side, real)
    weight = make.uniform([4, 4 // groups, *[3] * dims], real)
    given = {"self": image, "input": image, "weight": weight, "bias": make.uniform([4], real)}
    # With this padding, the output is shaped like the input.
    given |= each("grad_output gO ggI z", lambda: _image(op, side, real))
    given |= each("stride padding dilation", lambda: [1] * dims)
    given |= each("transposed benchmark deterministic allow_tf32", lambda: False)
    given |= {"ggW": weight.clone(), "ggb": make.uniform([4], real), "padding:str": "same"}
    given |= {"kernel_size": [3] * dims, "output_padding": [0] * dims, "groups": groups}
    given |= {"bias_sizes": [4], "output_mask": [True] * 3, "cudnn_enabled": True, "alpha": 1}
    if op == "_slow_conv2d_backward":
        given |= {"grad_input": image.clone(), "grad_weight": weight.clone()}
        given["grad_bias"] = make.uniform([4], real)
    if "nnpack" in op:
        aten._nnpack_available()  # initialises it
    if "reorder" in op:
        given["self"] = weight.to_mkldnn()
    return given


@family(r"(mkldnn_)?(max|avg)_pool[123]d.*")
def pooling(op: str, side: int, real: torch.dtype) -> Given:
    dims = spatial(op)
    image = _image(op, side, real)
    window = [[2] * dims, [2] * dims, [0] * dims, [1] * dims]
    output, indices = getattr(aten, f"max_pool{dims}d_with_indices")(image, *window)
    tensors = [image, output, output.clone()]
    if op.startswith("mkldnn"):
        # Only for an input that needs a gradient does the forward call save its workspace.
        image = image.to_mkldnn().requires_grad_("backward" in op)
        saved = getattr(aten, f"mkldnn_max_pool{dims}d")(image, *window)
        tensors = [image.detach(), saved.detach(), output.to_mkldnn()]
    given = named("self,input output grad_output", tensors)
    given |= named("kernel_size stride padding dilation", window)
    return given | {"indices": indices, "ceil_mode": False, "count_include_pad": True}


@family(r"(_|mkldnn_)?adaptive_(max|avg)_pool[123]d.*", r"fractional_max_pool[23]d.*")
def sized_pooling(op: str, side: int, real: torch.dtype) -> Given:
    dims = spatial(op)
    image, size = _image(op, side, real), [2] * dims
    output, indices = getattr(aten, f"adaptive_max_pool{dims}d")(image, size)
    if op.startswith("mkldnn") and "backward" in op:
        image, output = image.to_mkldnn(), output.to_mkldnn()
    given = {"self": image, "grad_output": output, "indices": indices, "output_size": size}
    return given | {"kernel_size": size, "random_samples": make.uniform([2, 4, dims], real)}


@family(r"max_unpool[23]d")
def unpooling(op: str, side: int, real: torch.dtype) -> Given:
    given = pooling(op, side, real)
    return given | {"self": given["output"], "output_size": [side] * spatial(op)}


@family(r"_?upsample_.*")
def upsampling(op: str, side: int, real: torch.dtype) -> Given:
    image = _image(op, side, real)
    given = {"self": image, "input": image, "grad_output": _image(op, 2 * side, real)}
    given |= {"output_size": [2 * side] * spatial(op), "input_size": list(image.shape)}
    return given | {"align_corners": False}


@family(r"(reflection|replication)_pad[123]d.*", "constant_pad_nd", "pad", "_pad_(circular|enum)")
def padding(op: str, side: int, real: torch.dtype) -> Given:
    given = {"self": _image(op, side, real), "grad_output": _image(op, side + 2, real)}
    return given | each("padding pad", lambda: [1] * 2 * spatial(op))


@family("pixel_(un)?shuffle", "(native_)?channel_shuffle")
def shuffling(op: str, side: int, real: torch.dtype) -> Given:
    factors = each("upscale_factor downscale_factor groups", lambda: 2)
    return factors | {"self": _image(op, 2 * side, real)}


@family(r".*grid_sampler.*", r".*affine_grid_generator.*")
def grids(op: str, side: int, real: torch.dtype) -> Given:
    dims = spatial(op)
    image = _image(op, side, real)
    given = {"self": image, "input": image, "grad_output": _image(op, side, real)}
    given |= each("grid grad", lambda: make.uniform([2, *[side] * dims, dims], real))
    given |= {"theta": make.uniform([2, dims, dims + 1], real), "size": list(image.shape)}
    given |= named("N C H W", image.shape)
    modes = {"interpolation_mode": 0, "padding_mode": 0, "align_corners": False}
    return given | modes | {"output_mask": [True, True]}
