"""What the kernel families share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.dtypes import HALF_DTYPES, dtype

Array: TypeAlias = Any


def widened(
    op: str, function: Callable[..., Array], dtypes: Sequence[dtype], *, accepts_out: bool = False
) -> list[Kernel]:
    """Kernels for `dtypes`, of which the half types compute in float32 and round once."""

    def through_float32(*arguments: Any) -> Array:
        half = next(each.dtype for each in arguments if hasattr(each, "astype"))
        wide = [each.astype("float32") if hasattr(each, "astype") else each for each in arguments]
        result = function(*wide)
        return result.astype(half) if result.dtype.kind == "f" else result

    full = [each for each in dtypes if each not in HALF_DTYPES]
    halves = [each for each in dtypes if each in HALF_DTYPES]
    return [
        Kernel(op, function, full, accepts_out=accepts_out),
        Kernel(op, through_float32, halves),
    ]


def c_order(array: Array) -> Array:
    """`array` in C order. NumPy lays some results out like the input, where PyTorch does not."""
    return array if array.flags.c_contiguous else array.copy(order="C")
