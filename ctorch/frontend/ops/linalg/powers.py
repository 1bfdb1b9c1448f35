"""Powers and exponentials of square matrices."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ctorch.dispatch import Spec
from ctorch.dispatch.dtypes import INEXACT_DTYPES
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.memory_formats import contiguous_format
from ctorch.frontend.ops.linalg.factorizations import inverse
from ctorch.frontend.ops.linalg.matrices import identity_like
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.joining import cat, pad_constant

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _check_square(caller: str, input: Tensor) -> None:
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(f"{caller}: expected square matrices, got {list(input.shape)}")


def matrix_power(input: Tensor, n: int) -> Tensor:
    """Each square matrix multiplied by itself `n` times; its inverse for a negative `n`."""
    _check_square("matrix_power", input)
    if n < 0:
        return matrix_power(inverse(input), -n)
    if n == 0:
        # Written over a copy, it stays in the graph, with a gradient of zero.
        return matrix_power(input, 1).copy_(identity_like(input))
    if n == 1:
        return input.clone(memory_format=contiguous_format)
    half = matrix_power(input, n // 2)
    return half @ half @ input if n % 2 else half @ half


def _matrix_exp_gradient(grad: Tensor, input: Tensor) -> Tensor:
    """The exponential of [[A, G], [0, A]] has the derivative along G in its upper right."""
    side, adjoint = input.shape[-1], input.mH
    size = grad.detach().abs().sum((-2, -1), True)  # a large G would cost squarings, and accuracy
    size = where(size == 0, 1, size)
    top, bottom = cat([adjoint, grad / size], -1), pad_constant(adjoint, [(side, 0)], 0)
    whole: Tensor = call(MATRIX_EXP, cat([top, bottom], -2))
    return whole[..., :side, side:] * size


# It has no decomposition, because the number of squarings depends on the values.
MATRIX_EXP = Operation(
    "matrix_exp(input)",
    lambda input: Spec.dense(input.shape, input.dtype),
    dtypes=INEXACT_DTYPES,
    gradient=(_matrix_exp_gradient,),
    computes_in_float32=True,
)


def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each square matrix: the sum of its powers over their factorials."""
    _check_square("matrix_exp", input)
    return call(MATRIX_EXP, input)
