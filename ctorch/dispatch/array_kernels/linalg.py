"""Matrix kernels."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch.array_kernels.support import Array, c_order, widened
from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.dtypes import COMPLEX_DTYPES, NUMERIC_DTYPES, float32, float64


class LinAlgError(RuntimeError):
    """A matrix is singular, or its factorization failed."""


def kernels(xp: Any) -> list[Kernel]:
    def matmul(input: Array, other: Array) -> Array:
        return c_order(xp.matmul(input, other))

    def inverse(input: Array) -> Array:
        try:
            return c_order(xp.linalg.inv(input))
        except ValueError:  # NumPy's LinAlgError is one
            raise LinAlgError("inverse: a matrix is singular, so it has no inverse") from None

    def svd(input: Array, full_matrices: bool) -> tuple[Array, ...]:
        if not xp.isfinite(input).all():
            raise LinAlgError("svd: a matrix holds NaN or infinity; replace them with nan_to_num()")
        return tuple(map(c_order, xp.linalg.svd(input, full_matrices)))

    return [
        *widened("matmul", matmul, NUMERIC_DTYPES + COMPLEX_DTYPES),
        Kernel("inverse", inverse, (float32, float64)),
        Kernel("svd", svd, (float32, float64)),
    ]
