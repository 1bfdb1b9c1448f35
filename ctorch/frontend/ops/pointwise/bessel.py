"""The modified Bessel functions of orders 0 and 1, which Kaiser windows are made of."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ctorch.dispatch import float32, float64
from ctorch.frontend.calling.fastpaths import unary
from ctorch.frontend.ops.pointwise.arithmetic import odd_extension
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.declaring import float_function
from ctorch.frontend.ops.pointwise.error_function import polynomial

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# By dtype: where the asymptotic series takes over from the power series, and the terms of each.
_SERIES = {float32: (10.0, 19, 10), float64: (20.0, 38, 26)}


def _scaled(order: int, input: Tensor) -> Tensor:
    """The function of `order`, times `exp(-abs(input))`."""
    end, near_terms, far_terms = _SERIES[input.dtype]
    size = input.abs()
    powers = [
        (end / 2) ** (2 * k) / (math.factorial(k) * math.factorial(k + order))
        for k in reversed(range(near_terms))
    ]
    near = polynomial((size / end) * (size / end), powers) * (-size).exp()
    inverses = [
        math.prod(((2 * j - 1) ** 2 - 4 * order) / (8 * j * end) for j in range(1, k + 1))
        for k in reversed(range(far_terms))
    ]
    far = polynomial(end / size, inverses) * size.rsqrt() / math.sqrt(math.tau)
    if order == 0:
        return where(size < end, near, far)
    return where(size < end, near * input / 2, odd_extension(far, input))


def _over(value: Tensor, input: Tensor) -> Tensor:
    """`value / input` for a function of order 1, which leaves zero with a slope of one half."""
    return where(input == 0, 0.5, value / where(input == 0, 1.0, input))


I0E = float_function(
    "i0e",
    lambda grad, input, result: grad * (i1e(input) - input.sign() * result),
    lambda input: _scaled(0, input),
)
I1E = float_function(
    "i1e",
    lambda grad, input, result: grad * (i0e(input) - input.sign() * result - _over(result, input)),
    lambda input: _scaled(1, input),
)
I0 = float_function(
    "i0", lambda grad, input: grad * i1(input), lambda input: i0e(input) * input.abs().exp()
)
I1 = float_function(
    "i1",
    lambda grad, input, result: grad * (i0(input) - _over(result, input)),
    lambda input: i1e(input) * input.abs().exp(),
)


def i0(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return unary(I0, input)


def i1(input: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return unary(I1, input)


def i0e(input: Tensor) -> Tensor:
    """`i0(input) * exp(-abs(input))`, which does not overflow."""
    return unary(I0E, input)


def i1e(input: Tensor) -> Tensor:
    """`i1(input) * exp(-abs(input))`, which does not overflow."""
    return unary(I1E, input)
