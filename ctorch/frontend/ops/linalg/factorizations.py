"""The inverse and the singular value decomposition, and what follows from them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import Spec, float32, float64
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.core.memory_formats import contiguous_format
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.diagonals import diag_embed, eye

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _inverse_rule(input: Spec) -> Spec:
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(f"expected square matrices, got shape {list(input.shape)}")
    return Spec.dense(input.shape, input.dtype)


# A kernel raises `LinAlgError` for a singular matrix.
INVERSE = Operation(
    "inverse(input)",
    _inverse_rule,
    dtypes=(float32, float64),
    gradient=(lambda grad, result: -(result.mT @ grad @ result.mT),),
)


@autocasting(Precision.FULL, Precision.OWN)
def inverse(input: Tensor) -> Tensor:
    """The inverse of each square matrix. A singular one raises `linalg.LinAlgError`."""
    return call(INVERSE, input)


def _svd_rule(input: Spec, full_matrices: bool) -> tuple[Spec, ...]:
    if input.ndim < 2:
        raise RuntimeError(f"expected a matrix or a batch of them, got shape {list(input.shape)}")
    *batch, rows, columns = input.shape
    count = min(rows, columns)
    left, right = (rows, columns) if full_matrices else (count, count)
    shapes = (rows, left), (count,), (right, columns)
    return tuple(Spec.dense((*batch, *shape), input.dtype) for shape in shapes)


def _through_left_vectors(grad: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    """The gradient that reaches `u @ diag(s) @ vh` from the gradient of `u`."""
    grad = grad.narrow(-1, 0, s.shape[-1])
    row, overlap = s.unsqueeze(-2), u.mT @ grad
    on_diagonal = eye(s.shape[-1], device=s.device) == 1
    gaps = where(on_diagonal, math.inf, row * row - (row * row).mT)
    turned = u @ ((overlap - overlap.mT) / gaps * row)
    if u.shape[-2] > u.shape[-1]:  # the vectors can also leave the space that they span
        turned = turned + (grad - u @ overlap) / row
    return turned @ vh


def _svd_gradient(grads: list[Tensor | None], u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    """The surplus vectors of `full_matrices` are arbitrary, so their gradients are dropped."""
    grad_u, grad_s, grad_vh = grads
    u, vh = u.narrow(-1, 0, s.shape[-1]), vh.narrow(-2, 0, s.shape[-1])
    parts = []
    if grad_u is not None:
        parts.append(_through_left_vectors(grad_u, u, s, vh))
    if grad_s is not None:
        parts.append(u @ diag_embed(grad_s) @ vh)
    if grad_vh is not None:
        parts.append(_through_left_vectors(grad_vh.mT, vh.mT, s, u.mT).mT)
    return sum(parts[1:], parts[0])


# The singular values descend. The sign of each pair of vectors is the kernel's choice.
SVD = Operation(
    "svd(input; full_matrices) -> (u, s, vh)",
    _svd_rule,
    dtypes=(float32, float64),
    gradient=(_svd_gradient,),
    differentiable_results=3,
)


class Factors(NamedTuple):
    """The matrix is `U @ diag(S) @ V.mT`."""

    U: Tensor
    S: Tensor
    V: Tensor


class TransposedFactors(NamedTuple):
    """The matrix is `U @ diag(S) @ Vh`."""

    U: Tensor
    S: Tensor
    Vh: Tensor


@autocasting(Precision.FULL, Precision.OWN)
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> Factors:
    """The singular value decomposition. U and V are square unless `some`, 0 unless `compute_uv`."""
    u, s, vh = call(SVD, input, not (some and compute_uv))
    if not compute_uv:
        u, vh = u.new_zeros(u.shape), vh.new_zeros(vh.shape)
    return Factors(u, s, as_base(vh.mT.contiguous()))


@autocasting(Precision.FULL, Precision.OWN)
def linalg_svd(A: Tensor, full_matrices: bool = True) -> TransposedFactors:
    """The singular value decomposition. With `full_matrices`, U and Vh are square."""
    return TransposedFactors(*call(SVD, A, bool(full_matrices)))


@autocasting(Precision.FULL, Precision.OWN)
def svdvals(A: Tensor) -> Tensor:
    """The singular values of each matrix, the largest first."""
    return linalg_svd(A, False).S


def matrix_power(input: Tensor, n: int) -> Tensor:
    """Each square matrix multiplied by itself `n` times; its inverse for a negative `n`."""
    if input.ndim < 2 or input.shape[-1] != input.shape[-2]:
        raise RuntimeError(f"matrix_power: expected square matrices, got {list(input.shape)}")
    if n < 0:
        return matrix_power(inverse(input), -n)
    if n == 0:
        identity = eye(input.shape[-1], dtype=input.dtype, device=input.device)
        return identity.repeat(*input.shape[:-2], 1, 1)
    if n == 1:
        return input.clone(memory_format=contiguous_format)
    half = matrix_power(input, n // 2)
    return half @ half @ input if n % 2 else half @ half
