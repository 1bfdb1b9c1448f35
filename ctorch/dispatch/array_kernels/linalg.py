"""Matrix kernels."""

from __future__ import annotations

from math import factorial
from typing import Any

from ctorch.dispatch.array_kernels.support import Array, c_order, widened
from ctorch.dispatch.contract import Kernel, LinAlgError
from ctorch.dispatch.dtypes import COMPLEX_DTYPES, NUMERIC_DTYPES, float32, float64

# The dtypes that LAPACK and its like take.
FACTORED_DTYPES = (float32, float64, *COMPLEX_DTYPES)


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

    def matrix_exp(input: Array) -> Array:
        """Each matrix is halved until its norm is below 1, where 20 terms are enough."""
        if not input.size:
            return xp.empty(input.shape, input.dtype)
        norms = abs(input).sum(-2, keepdims=True).max(-1, keepdims=True)
        halvings = xp.maximum(xp.frexp(norms)[1], 0)
        small = input * xp.ldexp(xp.ones_like(norms), -halvings)
        square = small @ small
        powers, fourth = (small, square, square @ small), square @ square
        identity = xp.eye(input.shape[-1], dtype=input.dtype)

        def four_terms(first: int) -> Array:
            terms = enumerate((identity, *powers), first)
            return sum(each * (1 / factorial(n)) for n, each in terms)

        result = four_terms(16)
        for first in (12, 8, 4, 0):
            result = four_terms(first) + fourth @ result
        for done in range(int(halvings.max())):
            result = xp.where(halvings > done, result @ result, result)
        return c_order(result)

    return [
        Kernel("matrix_exp", matrix_exp, FACTORED_DTYPES),
        *widened("matmul", matmul, NUMERIC_DTYPES + COMPLEX_DTYPES),
        Kernel("inverse", inverse, FACTORED_DTYPES),
        Kernel("svd", svd, FACTORED_DTYPES),
    ]
