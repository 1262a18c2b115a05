"""Finds the valid variants: `python -m optrace_coverage.variants.choose REQUEST OUTPUT`.

No profiler runs here. Each variant is tried in a forked child, so one that crashes, hangs or trips
an assert on the GPU costs only that child, and never enters a process that is judged.
"""

from __future__ import annotations

import contextlib
import functools
import json
import math
import random
import re
import sys
from pathlib import Path
from typing import Any

import torch

from optrace_coverage import children, make, results, search, validity
from optrace_coverage.children import Children, Result
from optrace_coverage.overload import Overload
from optrace_coverage.variants import calls, cases, labels, models
from optrace_coverage.variants.labels import SIDE

SAMPLED = 3
SIDES = (2048, 512, 128, 64, 32, 16)
# In the largest tensor. A GPU splits a reduction between blocks from about 130,000.
MOST_ELEMENTS = {"cpu": 1 << 14, "cuda": 1 << 19}
# Factorisations take far longer than their size suggests, and change method above a side of 32.
_ITERATIVE = re.compile(r"linalg_|svd|eig|cholesky|solve|inverse|det|qr|\.lu_|_lu_|matrix_|nuclear")
ITERATIVE_SIDE = 64
# A family also makes tensors that the call does not take, and whose growth is therefore unknown.
FAMILY_SIDE = 512
# cuDNN takes any other layout without an error, and then computes with memory that nothing set.
_ONLY_PACKED = "torch.ops.aten._cudnn_ctc_loss"
_SAME = "it changes nothing"


def _form(call: calls.Call) -> str:
    """All that a variant can change, but for its values."""
    inputs = list(call.arguments.values())
    tensors = [
        (it.dtype, it.shape, it.stride()) if calls.is_dense(it) else (it.dtype, it.numel())
        for it in calls.tensors(inputs)
    ]
    settings = [it for it in inputs if isinstance(it, (int, float, torch.dtype))]
    lists = [it for it in inputs if isinstance(it, list) and not calls.tensors(it)]
    return repr((tensors, settings, lists, len(call.leaves)))


def _sizes(value: Any) -> list[int]:
    return [tensor.numel() for tensor in calls.tensors(value)]


def _failed(case: str, error: str) -> Result:
    return {"case": case, "valid": [], "error": error}


class Chooser:
    """For one overload."""

    def __init__(self, case: str, request: dict[str, Any], bench: Children) -> None:
        self._case, self._request, self._bench = case, request, bench
        self._in_place: Overload | None = None
        self._forms: dict[str, str] = {}
        self._sizes: dict[str, int] = {}
        self._invalid: dict[str, str] = {}

    def result(self) -> Result:
        """The valid ones come in the order of their inputs' sizes."""
        if not self._accepts(""):
            return _failed(self._case, self._invalid[""])
        self._in_place = Overload(self._case.partition("@")[0]).in_place_sibling()
        wanted = self._candidates()
        self._sizes.clear()
        is_a_sample = self._request["variants"] == "sample"
        if is_a_sample:
            random.Random(f"{self._request['seed']} {self._case}").shuffle(wanted)
        for alternatives in wanted:
            for label in alternatives:
                is_enough = is_a_sample and len(self._sizes) == SAMPLED
                if is_enough or self._accepts(label) or self._invalid[label].endswith(_SAME):
                    break
        valid = sorted(self._sizes, key=lambda it: (self._sizes[it], it.count("-")))
        return {"case": self._case, "valid": valid, "invalid": self._invalid}

    def _candidates(self) -> list[list[str]]:
        """Of each inner list, only the first that is valid runs."""
        layouts = ["broadcast", "transposed", "channels_last"]
        layouts *= not self._case.startswith(_ONLY_PACKED)
        small = [[label] for label in (*labels.DTYPES, *layouts)]
        small.append(["backward", "backward_of_first"])
        large = []
        if side := self._large_side():
            large.append([f"{SIDE}{side}"])
            for layout in ("", "-broadcast", "-channels_last"):
                large.append([f"{SIDE}{side}-{half}{layout}" for half in ("bfloat16", "float16")])
        return small + large + [[label] for label in models.of(self._case)]

    def _large_side(self) -> int | None:
        """From how each input and result grows between two small sides."""
        recipe = labels.recipes()[self._case]
        if not recipe.scales:
            return None
        try:
            growth = list(zip(self._sizes_at(4), self._sizes_at(8), strict=False))
        except Exception as error:
            self._invalid[f"{SIDE}8"] = search.first_line(error)
            return None
        powers = [(new, math.ceil(math.log2(new / old) - 0.1)) for old, new in growth if old * new]
        most = MOST_ELEMENTS[make.device.type]
        longest = FAMILY_SIDE if "families" in recipe.inputs.__code__.co_names else SIDES[0]
        longest = ITERATIVE_SIDE if _ITERATIVE.search(self._case) else longest
        for side in SIDES:
            if side <= longest and all(
                size * (side / 8) ** power <= most for size, power in powers
            ):
                return side
        return None

    def _sizes_at(self, side: int) -> list[int]:
        with self._bench.attempt(self._case, side):
            call = self._prepared(f"{SIDE}{side}")
            inputs = list(call.arguments.values())
            stored = [len(it) // 4 for it in inputs if isinstance(it, torch.UntypedStorage)]
            return stored + _sizes([inputs, call.run()])

    def _accepts(self, label: str) -> bool:
        try:
            with self._bench.attempt(self._case, label):
                self._sizes[label] = self._try(label)
        except Exception as error:
            self._invalid[label] = search.first_line(error)
        return label in self._sizes

    def _prepared(self, label: str) -> calls.Call:
        return labels.variant(self._case, label).prepare(self._request["seed"])

    def _form_of(self, label: str) -> str:
        return self._forms.get(label) or _form(self._prepared(label))

    def _try(self, label: str) -> int:
        variant, is_a_model = labels.variant(self._case, label), label in models.of(self._case)
        simpler = None if is_a_model or not label else self._form_of(label.rpartition("-")[0])
        call = self._prepared(label)
        self._forms[label] = _form(call)
        if self._forms[label] == simpler:
            raise ValueError(_SAME)
        size = sum(_sizes(list(call.arguments.values())))
        results.keep_digest(cases.sampled(cases.run(variant, call)))
        results.forget()
        if make.device.type == "cpu" and not is_a_model:
            self._run_fenced(variant)
            # An overload may work on copies of its inputs, which no fence guards.
            if self._in_place:
                self._run_fenced(variant, self._in_place)
        return size

    def _run_fenced(self, variant: labels.Variant, in_place: Overload | None = None) -> None:
        """Only a crash counts here, since fenced memory cannot grow as an output may have to."""
        call = variant.prepare(self._request["seed"])
        packed = call.keys(lambda it: it.name.startswith("packed"))
        with contextlib.suppress(Exception):
            for key in call.arguments.keys() - packed:
                for tensor in calls.tensors(call.arguments[key]):
                    validity.fence(tensor, at_end=True)
            if in_place:
                call.function = in_place.function
                for key in call.arguments.keys() - call.keys(bool):
                    del call.arguments[key]
            cases.run(variant, call)


def main(request_file: str, output_file: str) -> None:
    request = json.loads(Path(request_file).read_text())
    children.prepare_parent()
    labels.recipes()
    load = functools.partial(children.load_library, request)
    if request["device"] == "cpu":
        load()  # once for all children. On a GPU it may start CUDA, which no child could then use
    bench = Children(request["device"], load)

    def choose(case: str) -> Result:
        with make.drawing_on_the_device():
            return Chooser(case, request, bench).result()

    def give_up(case: str) -> Result:
        return _failed(case, f"with each of its first variants, {search.CRASHED}")

    with open(output_file, "w") as output:
        for result in bench.results(request["cases"], choose, give_up):
            print(json.dumps(result), file=output, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
