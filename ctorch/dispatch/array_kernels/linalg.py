"""Matrix kernels."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch.array_kernels.support import Array, c_order, widened
from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.dtypes import NUMERIC_DTYPES


def kernels(xp: Any) -> list[Kernel]:
    def matmul(input: Array, other: Array) -> Array:
        return c_order(xp.matmul(input, other))

    return widened("matmul", matmul, NUMERIC_DTYPES)
