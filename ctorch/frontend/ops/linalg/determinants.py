"""Determinants."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import Spec, float64
from ctorch.dispatch.array_kernels.linalg import FACTORED_DTYPES
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import capturing
from ctorch.frontend.core.wrappers import handler_of
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.linalg.matrices import (
    check_matrices,
    identity_like,
)
from ctorch.frontend.ops.linalg.solve import SOLVE
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.joining import cat

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# Kernels may go through a logarithm, which turns a determinant of 8 into 7.999999999999998.
# Up to this size users expect exact results, and elimination is quick.
_LARGEST_EXACT = 4


def _pivots(matrices: Tensor) -> Tensor:
    """Numbers whose product is the determinant.

    Each is the largest element left. So zeros come last, and nothing is ever lost by dividing by
    one in their place, which keeps the gradient right for singular matrices.
    """
    pivots = [matrices.sum(-1)[..., :0]]  # none yet, but of the right shape and in the graph
    while size := matrices.shape[-1]:
        largest = matrices.detach().abs().flatten(-2).argmax(-1, True)
        row, column, places = largest // size, largest % size, arange(size, device=largest.device)
        rows, columns = (
            where(places == 0, first, where(places == first, 0, places)) for first in (row, column)
        )
        matrices = matrices.take_along_dim(rows.unsqueeze(-1), -2)
        matrices = matrices.take_along_dim(columns.unsqueeze(-2), -1)
        pivot = matrices[..., :1, :1]
        pivots.append(where((row == 0) == (column == 0), pivot[..., 0], -pivot[..., 0]))
        factors = matrices[..., 1:, :1] / where(pivot == 0, 1, pivot)
        matrices = matrices[..., 1:, 1:] - factors * matrices[..., :1, 1:]
    return cat(pivots, -1)


def _det(input: Tensor) -> Tensor:
    return _pivots(input).prod(-1)


def _det_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    inverted: Tensor = call(SOLVE, input, identity_like(input))
    return (grad * result.conj_physical())[..., None, None] * inverted.mH


DET = Operation(
    "det(input)",
    lambda input: Spec.dense(input.shape[:-2], input.dtype),
    dtypes=FACTORED_DTYPES,
    gradient=(_det_gradient,),
    decomposition=_det,
)


def det(input: Tensor) -> Tensor:
    """The determinant of each square matrix."""
    check_matrices("det", input)
    if input.dtype is float64 and input.shape[-1] <= _LARGEST_EXACT:
        return _det(input)
    result = call(DET, input)
    if not is_differentiated(result):
        return result
    # The gradient rule needs an inverse. Where there may be none, differentiate the elimination.
    can_look = input.is_cpu and not capturing.get() and handler_of(input) is None
    return result if can_look and (result.isfinite() & (result != 0)).all() else _det(input)


class SignAndLogarithm(NamedTuple):
    """The determinant is `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


def _slogdet(input: Tensor) -> tuple[Tensor, Tensor]:
    pivots = _pivots(input)
    return pivots.sgn().prod(-1), pivots.abs().log().sum(-1)


def _slogdet_gradient(grads: list[Tensor | None], input: Tensor, sign: Tensor) -> Tensor:
    """A singular matrix has no finite gradient, and must not stop the rest of its batch."""
    grad_sign, grad = grads
    if grad_sign is not None and sign.is_complex():  # the sign can turn
        turn = (grad_sign * sign.conj_physical()).imag * 1j
        grad = turn if grad is None else grad + turn
    if grad is None:
        return input.new_zeros(input.shape)
    is_singular = (sign == 0)[..., None, None]
    identity = identity_like(input)
    inverted = call(SOLVE, where(is_singular, identity, input), identity)
    return where(is_singular, math.nan, grad[..., None, None] * inverted.mH)


SLOGDET = Operation(
    "slogdet(input) -> (sign, logabsdet)",
    lambda input: tuple(
        Spec.dense(input.shape[:-2], each) for each in (input.dtype, input.dtype.to_real())
    ),
    dtypes=FACTORED_DTYPES,
    gradient=(_slogdet_gradient,),
    decomposition=_slogdet,
    differentiable_results=2,
)


def slogdet(input: Tensor) -> SignAndLogarithm:
    """The sign of each determinant and the logarithm of its size, which does not overflow."""
    check_matrices("slogdet", input)
    return SignAndLogarithm(*call(SLOGDET, input))


def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant; NaN for a negative one."""
    sign, logarithm = slogdet(input)
    return logarithm + (sign if sign.is_complex() else sign.detach()).log()
