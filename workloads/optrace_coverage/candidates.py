"""What to try for one argument, judged by its type and name alone. Candidates are Python source.

All sides of all tensors start out equal, and windows start at one element. Most relations between
shapes then hold without being known, among them that a gradient is shaped like the output. The side
and the floating-point type are the variables SIDE and REAL, which the seed sets.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from optrace_coverage.overload import OMIT, Parameter


class Formula(str):
    """Source for a number. It prints without quotes, in a list too."""

    def __repr__(self) -> str:
        return str(self)


Number = int | Formula
SIDE = Formula("SIDE")


def _times(factor: int) -> Formula:
    return Formula(f"{factor} * SIDE")


def _power(exponent: int) -> Number:
    return (1, SIDE)[exponent] if exponent < 2 else Formula(f"SIDE**{exponent}")


def _torch_type(dtype: str) -> str:
    return dtype if dtype == "REAL" else f"torch.{dtype}"


@dataclass(frozen=True)
class Theme:
    """The main tensors of one attempt."""

    rank: int
    dtype: str = "REAL"
    maker: str = ""  # a function of `make`, for tensors that are not plain
    spatial: int = 2  # how many dimensions a window spans

    @property
    def shape(self) -> list[Number]:
        return [SIDE] * self.rank


def themes(operator: str) -> list[Theme]:
    """Best first."""
    found = re.search(r"([123])d(?![a-z])", operator)
    spatial = int(found[1]) if found else 2
    windowed = re.search("conv|pool|upsample|pad|sampler|col|shuffle|_norm|attention", operator)
    usual = spatial + 2 if windowed and "linalg" not in operator else 2
    ranks = list(dict.fromkeys([usual, 2, 1, 3, 4, 0, 5]))
    plain = [Theme(rank, spatial=spatial) for rank in ranks]
    typed = [
        Theme(rank, dtype, spatial=spatial)
        for dtype in ("int64", "complex64", "bool", "float16")
        for rank in (usual, 1)
    ]
    special = [Theme(usual, maker=name, spatial=spatial) for name in ("sparse", "quantized")]
    special += [Theme(2, maker="nested"), Theme(2, maker="positive_definite")]
    if re.search("cholesky|inv|solve|ldl|lu_|det|eig|matrix_power", operator):
        return [special[-1], *plain, *typed]
    return plain + typed + special


def quantized_themes(operator: str) -> list[Theme]:
    plain = [each for each in themes(operator) if each == Theme(each.rank, spatial=each.spatial)]
    return [Theme(each.rank, maker="quantized", spatial=each.spatial) for each in plain]


def tensor(shape: Sequence[Number], dtype: str = "REAL") -> str:
    if dtype == "bool":
        return f"make.booleans({shape})"
    if "int" in dtype:
        return f"make.integers({shape}, 1, {SIDE}{'' if dtype == 'int64' else f', torch.{dtype}'})"
    return f"make.uniform({shape}, {_torch_type(dtype)})"


def _main_tensor(theme: Theme) -> str:
    if theme.maker == "positive_definite":
        return "make.positive_definite(SIDE, REAL)"
    return f"make.{theme.maker}({theme.shape})" if theme.maker else tensor(theme.shape, theme.dtype)


def _tensors(name: str, theme: Theme) -> list[str]:
    shape, dtype = theme.shape, theme.dtype
    shapes: list[list[Number]] = [shape, [SIDE], [], [1]]
    shapes += [Theme(rank).shape for rank in range(2, 6)]
    window: list[Number] = [SIDE, SIDE, *[1] * max(theme.rank - 2, 0)]
    shapes += [window, [*shape[:-1], 1], [*shape[:-1], 2], [*shape[:-1], 3], [SIDE, 1]]
    shapes += [[_times(gates), *rest] for gates in (3, 4) for rest in ([SIDE], [])]
    shapes += [[SIDE, 2, 3], [SIDE, _times(3)], [SIDE, _times(4)], [1, SIDE, SIDE]]
    same_type = [tensor(each, dtype) for each in shapes]
    indices = [tensor(each, kind) for kind in ("int64", "int32") for each in shapes[:6]]
    others = [tensor(shape, kind) for kind in ("REAL", "bool", "uint8", "int8", "float64")]
    others += [tensor([SIDE]), tensor([1]), f"make.sparse({[SIDE, SIDE]})"]
    others += [f"make.sparse({[SIDE, SIDE]}, torch.sparse_csr)"]

    first: list[str] = []
    if re.search("pivots", name):
        return ["make.values(range(1, SIDE + 1), torch.int32)"]
    if re.search("offsets|crow|ccol|compressed", name):
        return [f"make.values({each})" for each in ("range(SIDE)", "range(SIDE + 1)", [0, 2])]
    if re.search("lengths|batch_sizes", name):
        counts = [f"make.values([{each}] * SIDE)" for each in (SIDE, 1)]
        return [each + move for each in counts for move in ("", ".cpu()")]
    if re.search("ind(ex|ices)|^repeats|offset2bag|bag_size", name):
        return [*indices, tensor([2, SIDE], "int64"), indices[1] + ".cpu()"]
    if re.search("mask$|^condition|_on$", name):
        first = [tensor(shape, "bool")]
    elif re.search("steps?$|found_inf|(grad|inv)_scale|total_weight|^lr$", name):
        first = [tensor([])]
    elif re.search("^(bias|running_|save_|mean$|invstd|sum_dy|b_[ih]h)", name):
        first = [tensor([SIDE], dtype)]
    elif name == "weight" and theme.rank > 2:
        first = [tensor([SIDE], dtype), tensor(window, dtype)]
    on_host = [tensor([]) + ".cpu()", tensor([SIDE]) + ".cpu()", tensor([SIDE], "int64") + ".cpu()"]
    return [*first, _main_tensor(theme), *same_type, *indices, *others, *on_host]


def _tensor_lists(name: str, theme: Theme) -> list[str]:
    if "indices" in name:
        return [f"[{tensor([SIDE], 'int64')}]"]
    each = _tensors(name, theme)
    counts = [f"[{each[0]} for _ in range({count})]" for count in (1, 3, 4)]
    return [f"[{each[0]} for _ in range(2)]", *counts] + [
        f"[{one} for _ in range(2)]" for one in each[1:6]
    ]


def _integers(name: str) -> list[Number]:
    if re.search("^(dim[12]|axis1|destination|end_dim)$", name):
        return [1, 0, -1] if name != "dim1" else [0, 1]
    if name == "sparse_dim":
        return [2, 1, 0]
    if name == "window_length":  # a window of one element is only a fill
        return [SIDE]
    if re.search("dim|axis|offset|pad|^(start|low|from|level|zero_point|quant_min)$|mode", name):
        return [0, 1, -1, 2, SIDE]
    if re.search("^(N|C|n|m|HxW|high|to|end|size|quant_max)$|_size|num_(classes|weights)", name):
        return [SIDE, 1, 2, _power(2), 0]
    return [1, 2, 0, SIDE, -1, 3, _power(2)]


def _integer_lists(parameter: Parameter, theme: Theme) -> list[list[Number]]:
    name, rank = parameter.name, theme.rank
    length = parameter.length or theme.spatial
    first: list[list[Number]] = []
    if re.search("dims?$|axes|source|destination", name):
        first = [[0], list(range(rank)), [0, 1], [1]]
    elif re.search("pad", name):
        first = [[0] * length, [1] * length]
    elif name == "stride" and not parameter.length:
        first = [[1] * length, [_power(power) for power in reversed(range(rank))]]
    elif re.search("kernel|stride|dilation|shifts|repeats", name):
        first = [[1] * length]
    elif name == "normalized_shape":
        first = [[SIDE]]
    elif parameter.length or name == "output_size":
        first = [[SIDE] * length]
    values: list[Number] = [SIDE, 1, 0, 2]
    rest = [[value] * count for value in values for count in (1, 2, 3, 4)]
    return [each for each in (*first, theme.shape, *rest, [_power(rank)]) if each]


_STRINGS = {
    "reduce": ["sum", "add", "mean", "max"],
    "equation": ["ij,jk->ik"],
    "padding": ["valid"],
    "rounding_mode": ["floor"],
    "indexing": ["ij"],
    "ord": ["fro"],
    "p": ["fro"],
    "mode": ["constant", "reduced"],
    "UPLO": ["L"],
}

_FIXED = {
    "bool": ["False", "True"],
    "float": ["0.5", "1.0", "2.0", "0.0"],
    "complex": ["0.5"],
    "Layout": ["torch.strided", "torch.sparse_coo", "torch.sparse_csr"],
    "MemoryFormat": ["torch.contiguous_format"],
    "Device": ["make.device"],
    "Storage": ["make.uniform([SIDE**3], REAL).untyped_storage()"],
    "Stream": ["torch.Stream(make.device)"],
}


def _packed_weights(kind: str, theme: Theme) -> list[str]:
    """For the namespace `quantized`, whose operators take their weights as objects."""

    def weight(rank: int) -> str:
        shape: list[Number] = [SIDE, SIDE, *[1] * (rank - 2)]
        return f"torch.quantize_per_tensor({tensor(shape, 'float32')}, 0.1, 0, torch.qint8)"

    def convolutions(rank: int) -> list[str]:
        ones, zeros = [1] * rank, [0] * rank
        start = f"{rank}d_prepack({weight(rank + 2)}, None, {ones}, {zeros}"
        return [f"conv{start}, {ones}, 1)", f"conv_transpose{start}, {zeros}, {ones}, 1)"]

    half = f"linear_prepack_fp16({tensor([SIDE, SIDE], 'float32')})"
    calls = {
        "LinearPackedParamsBase": [f"linear_prepack({weight(2)})", half],
        "Conv2dPackedParamsBase": convolutions(2) + convolutions(1) * (theme.spatial == 1),
        "Conv3dPackedParamsBase": convolutions(3),
    }
    return [f"torch.ops.quantized.{call}" for call in calls.get(kind.rpartition(".")[2], [])]


def _of_kind(parameter: Parameter, theme: Theme) -> list[str]:
    name, kind = parameter.name, parameter.kind
    if parameter.is_out:
        outs = [f"make.empty([0], {_torch_type(each)})" for each in (theme.dtype, "int64", "bool")]
        outs += [_main_tensor(theme), "make.empty([0], torch.complex64)"]
        return outs if kind == "Tensor" else [f"[{each} for _ in range(2)]" for each in outs]
    if kind == "Tensor":
        return _tensors(name, theme)
    if kind == "Tensor[]":
        return _tensor_lists(name, theme)
    if kind == "int":
        return list(map(str, _integers(name)))
    if kind == "int[]":
        return list(map(str, _integer_lists(parameter, theme)))
    if kind == "Scalar":
        return ["0", "1"] if name in ("start", "min", "min_val") else ["2", "1", "0.5", "0"]
    if kind in ("Scalar[]", "float[]"):
        value = "2" if kind == "Scalar[]" else "1.0"
        return [f"[{value}] * {count}" for count in (theme.spatial, 2, 1, 3, SIDE)]
    if kind == "bool[]":
        return [f"[True] * {parameter.length or 3}", "[True, False, False]"]
    if kind == "ScalarType":
        dtypes = (theme.dtype, "float32", "int64", "quint8", "float64", "complex64", "float16")
        return list(map(_torch_type, dtypes))
    if name == "filename":
        return ["make.scratch_file().name"]
    if kind == "str":
        return [f'"{each}"' for each in _STRINGS.get(name, ["optrace"])]
    if kind == "float" and re.search("eps|dropout|decay", name):
        return ["0.5", "0.0"] if "eps" not in name else ["1e-5"]
    if ".classes.quantized." in kind:
        return _packed_weights(kind, theme)
    return _FIXED.get(kind, [])


def candidates(parameter: Parameter, theme: Theme) -> list[str]:
    """Best first; empty if the type is one that we cannot make."""
    found = _of_kind(parameter, theme)
    if parameter.kind == "Device":
        pass  # left out, a factory would run on the CPU
    elif parameter.has_default:
        found = [OMIT, *found]
    elif parameter.optional:
        # Backward operators crash without the forward's results, though the schema allows it.
        useful = parameter.kind in ("Tensor", "int[]", "Scalar", "int", "str")
        found = [*found[:1], "None", *found[1:]] if useful else ["None", *found]
    return list(dict.fromkeys(found))
