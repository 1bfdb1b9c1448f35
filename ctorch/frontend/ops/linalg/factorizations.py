"""The inverse and the singular value decomposition, and what follows from them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import Spec
from ctorch.dispatch.array_kernels.linalg import FACTORED_DTYPES
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.diagonals import eye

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
    dtypes=FACTORED_DTYPES,
    gradient=(lambda grad, result: -(result.mH @ grad @ result.mH),),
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
    return (
        Spec.dense((*batch, rows, left), input.dtype),
        Spec.dense((*batch, count), input.dtype.to_real()),
        Spec.dense((*batch, right, columns), input.dtype),
    )


def _through_left_vectors(grad: Tensor, u: Tensor, s: Tensor, vh: Tensor) -> Tensor:
    """The gradient that reaches `u @ diag(s) @ vh` from the gradient of `u`."""
    grad = grad.narrow(-1, 0, s.shape[-1])
    row, overlap = s.unsqueeze(-2), u.mH @ grad
    on_diagonal = eye(s.shape[-1], device=s.device) == 1
    # Complex vectors can also change their phase, for which each side supplies half.
    gaps = where(
        on_diagonal, 4 * row * row if u.is_complex() else math.inf, row * row - (row * row).mT
    )
    turned = u @ ((overlap - overlap.mH) / gaps * row)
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
        parts.append(u * grad_s.unsqueeze(-2) @ vh)
    if grad_vh is not None:
        parts.append(_through_left_vectors(grad_vh.mH, vh.mH, s, u.mH).mT.conj_physical())
    return sum(parts[1:], parts[0])


# The singular values descend. The sign of each pair of vectors is the kernel's choice.
SVD = Operation(
    "svd(input; full_matrices) -> (u, s, vh)",
    _svd_rule,
    dtypes=FACTORED_DTYPES,
    gradient=(_svd_gradient,),
    differentiable_results=3,
)
SVDVALS = Operation(
    "svdvals(input)",
    lambda input: _svd_rule(input, False)[1],
    dtypes=FACTORED_DTYPES,
    decomposition=lambda input: call(SVD, input, False)[1],
)


def _check_driver(caller: str, driver: object) -> None:
    if driver is not None:
        raise RuntimeError(f"{caller}: each device chooses its own method; drop driver={driver!r}")


class Factors(NamedTuple):
    """The matrix is `U @ diag(S) @ V.mH`."""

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
    """The singular value decomposition (U, S, V), with `input == U @ diag(S) @ V.mH`.

    With `some`, U and V have a column for each singular value, and otherwise they are square.
    Without `compute_uv` they are square and hold zeros.
    """
    u, s, vh = call(SVD, input, not (some and compute_uv))
    if not compute_uv:
        u, vh = u.new_zeros(u.shape), vh.new_zeros(vh.shape)
    return Factors(u, s, as_base(vh.mT.conj_physical().contiguous()))


@autocasting(Precision.FULL, Precision.OWN)
def linalg_svd(A: Tensor, full_matrices: bool = True, *, driver: None = None) -> TransposedFactors:
    """The singular value decomposition (U, S, Vh) of each matrix, the largest value first.

    For [m, n] matrices and k = min(m, n), U is [m, k] and Vh is [k, n], and
    `A == U @ diag(S) @ Vh`. With `full_matrices`, both are extended to be square. `driver` must be
    None.
    """
    _check_driver("svd", driver)
    return TransposedFactors(*call(SVD, A, bool(full_matrices)))


@autocasting(Precision.FULL, Precision.OWN)
def svdvals(A: Tensor, *, driver: None = None) -> Tensor:
    """The singular values of each matrix, the largest first. `driver` must be None."""
    _check_driver("svdvals", driver)
    return call(SVDVALS, A)
