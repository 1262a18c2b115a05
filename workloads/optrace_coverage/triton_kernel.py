"""A kernel for the Triton scenario."""

import triton
import triton.language as tl


@triton.jit  # type: ignore[untyped-decorator]
def double(pointer: tl.tensor, size: tl.constexpr) -> None:
    places = pointer + tl.arange(0, size)
    tl.store(places, tl.load(places) * 2)
