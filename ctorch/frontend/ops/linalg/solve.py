"""Determinants, linear systems, and the Cholesky and QR factors.

Their decompositions work a column at a time, so every device has them, but is slow on large
matrices until it has kernels.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import Spec, float32, float64
from ctorch.dispatch.array_kernels.linalg import LinAlgError
from ctorch.dispatch.spec import broadcast_shapes
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting, without_autocast
from ctorch.frontend.core.modes import capturing
from ctorch.frontend.core.wrappers import handler_of
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.linalg.factorizations import inverse
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.reduction.statistics import root_of
from ctorch.frontend.ops.shape.diagonals import eye
from ctorch.frontend.ops.shape.joining import cat, pad_constant

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

# Kernels may go through a logarithm, which turns a determinant of 8 into 7.999999999999998.
# Up to this size users expect exact results, and elimination is quick.
_LARGEST_EXACT = 4
_INDEFINITE = "cholesky: the matrix is not positive definite; add a small multiple of eye()"


def check_matrices(caller: str, input: Tensor, *, square: bool = True) -> None:
    if input.ndim < 2 or (square and input.shape[-1] != input.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise RuntimeError(f"{caller}: expected {kind}, got shape {list(input.shape)}")
    if input.dtype not in (float32, float64):
        raise RuntimeError(f"{caller}: not for {input.dtype.name}; convert the input with float()")


def mirrored(input: Tensor) -> Tensor:
    """The symmetric matrices that the lower triangles stand for."""
    return input.tril() + input.tril(-1).mT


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
    identity = eye(input.shape[-1], dtype=input.dtype, device=input.device)
    return (grad * result)[..., None, None] * call(SOLVE, input, identity).mT


DET = Operation(
    "det(input)",
    lambda input: Spec.dense(input.shape[:-2], input.dtype),
    dtypes=(float32, float64),
    gradient=(_det_gradient,),
    decomposition=_det,
)


def det(input: Tensor) -> Tensor:
    """The determinant of each square matrix."""
    check_matrices("det", input)
    if input.dtype is float64 and input.shape[-1] <= _LARGEST_EXACT:
        return _det(input)
    result = call(DET, input)
    if not result.requires_grad:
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
    return pivots.sign().prod(-1), pivots.abs().log().sum(-1)


def _slogdet_gradient(grads: list[Tensor | None], input: Tensor, sign: Tensor) -> Tensor:
    """A singular matrix has no finite gradient, and must not stop the rest of its batch."""
    grad = grads[1]
    if grad is None:
        return input.new_zeros(input.shape)
    is_singular = (sign == 0)[..., None, None]
    identity = eye(input.shape[-1], dtype=input.dtype, device=input.device)
    inverted = call(SOLVE, where(is_singular, identity, input), identity)
    return where(is_singular, math.nan, grad[..., None, None] * inverted.mT)


SLOGDET = Operation(
    "slogdet(input) -> (sign, logabsdet)",
    lambda input: tuple(Spec.dense(input.shape[:-2], input.dtype) for _ in range(2)),
    dtypes=(float32, float64),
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
    return logarithm + sign.detach().log()


def _solve_rule(matrices: Spec, sides: Spec) -> Spec:
    if sides.dtype is not matrices.dtype:
        raise RuntimeError(
            f"A is {matrices.dtype.name} and B is {sides.dtype.name}; convert one with to()"
        )
    batch = broadcast_shapes(matrices.shape[:-2], sides.shape[:-2])
    return Spec.dense(batch + sides.shape[-2:], sides.dtype)


def _solve(matrices: Tensor, sides: Tensor) -> Tensor:
    inverted = inverse(matrices)
    estimate = inverted @ sides
    # One refinement makes the residual as small as elimination would.
    return estimate + inverted @ (sides - matrices @ estimate)


def _solve_gradient(
    grad: Tensor, matrices: Tensor, result: Tensor, needs: tuple[bool, ...]
) -> tuple[Tensor | None, Tensor]:
    grad_sides = call(SOLVE, matrices.mT, grad)
    return -(grad_sides @ result.mT) if needs[0] else None, grad_sides


# A singular matrix raises `LinAlgError`.
SOLVE = Operation(
    "solve(matrices, sides)",
    _solve_rule,
    dtypes=(float32, float64),
    gradient=_solve_gradient,
    decomposition=_solve,
)


def _solved(caller: str, matrices: Tensor, sides: Tensor, left: bool) -> Tensor:
    if sides.ndim < 2 or sides.shape[-2 if left else -1] != matrices.shape[-1]:
        raise RuntimeError(
            f"{caller}: shapes {list(matrices.shape)} and {list(sides.shape)} do not fit "
            + ("A @ X = B" if left else "X @ A = B")
        )
    if not left:
        return _solved(caller, matrices.mT, sides.mT, True).mT
    try:
        return call(SOLVE, matrices, sides)
    except LinAlgError:
        raise LinAlgError(f"{caller}: the matrix is singular; see pinv") from None


@autocasting(Precision.FULL, Precision.OWN)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X of `A @ X = B`, or without `left` of `X @ A = B`. B holds matrices or vectors."""
    check_matrices("solve", A)
    if left and (B.ndim == 1 or B.shape == A.shape[:-1]):
        return as_base(_solved("solve", A, B.unsqueeze(-1), left).squeeze(-1))
    return _solved("solve", A, B, left)


@autocasting(Precision.WIDEST, Precision.WIDEST)
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` that reads one triangle of A, and with `unitriangular` takes ones as its diagonal."""
    check_matrices("solve_triangular", A)
    triangle = A.triu(int(unitriangular)) if upper else A.tril(-int(unitriangular))
    if unitriangular:
        triangle = triangle + eye(A.shape[-1], dtype=A.dtype, device=A.device)
    return _solved("solve_triangular", triangle, B, left)


def _cholesky(input: Tensor) -> Tensor:
    symmetric = mirrored(input)
    lower = symmetric[..., :0]
    for done in range(input.shape[-1]):
        rest = symmetric[..., done:, done : done + 1]
        rest = rest - lower[..., done:, :] @ lower[..., done : done + 1, :].mT
        column = rest / rest[..., :1, :].sqrt()
        lower = cat([lower, pad_constant(column, [(done, 0), (0, 0)], 0)], -1)
    is_definite = (lower.diagonal(0, -2, -1) > 0).all()
    try:
        require(is_definite, _INDEFINITE)
    except RuntimeError as error:
        raise LinAlgError(_INDEFINITE) if _INDEFINITE in str(error) else error from None
    return lower


def _cholesky_gradient(grad: Tensor, result: Tensor) -> Tensor:
    """The input stands for a symmetric matrix, so its gradient is symmetric too."""
    inner = mirrored(result.mT @ grad) / 2
    return call(SOLVE, result.mT, call(SOLVE, result.mT, inner).mT)


# It reads the lower triangle. A matrix that is not positive definite raises `LinAlgError`.
CHOLESKY = Operation(
    "cholesky(input)",
    lambda input: Spec.dense(input.shape, input.dtype),
    dtypes=(float32, float64),
    gradient=(_cholesky_gradient,),
    decomposition=_cholesky,
)


@autocasting(Precision.FULL, Precision.OWN)
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L.mT == input`, or with `upper` its transpose."""
    check_matrices("cholesky", input)
    return as_base(call(CHOLESKY, input.mT).mT.contiguous()) if upper else call(CHOLESKY, input)


class OrthogonalAndTriangular(NamedTuple):
    """The matrix is `Q @ R`."""

    Q: Tensor
    R: Tensor


def _qr_rule(input: Spec, complete: bool) -> tuple[Spec, ...]:
    *batch, rows, columns = input.shape
    kept = rows if complete else min(rows, columns)
    shapes = (rows, kept), (kept, columns)
    return tuple(Spec.dense((*batch, *shape), input.dtype) for shape in shapes)


@without_autocast
def _qr(input: Tensor, complete: bool) -> tuple[Tensor, Tensor]:
    *batch, rows, columns = input.shape
    kept = rows if complete else min(rows, columns)
    mirrors = []
    for done in range(min(rows - 1, columns)):
        mirrors.append(_mirror_for(input[..., done : done + 1], done))
        normal, signs = mirrors[-1]
        input = (input - normal @ (normal.mT @ input)) * signs
    basis = eye(rows, kept, dtype=input.dtype, device=input.device).repeat(*batch, 1, 1)
    for normal, signs in reversed(mirrors):
        basis = basis * signs
        basis = basis - normal @ (normal.mT @ basis)
    return basis, input[..., :kept, :].triu()


def _qr_gradient(grads: list[Tensor | None], q: Tensor, r: Tensor) -> Tensor:
    """Q follows from the leading square of R's columns, and the rest are mapped by `Q.mT`."""
    grad_q, grad_r = (
        result.new_zeros(result.shape) if grad is None else grad
        for grad, result in zip(grads, (q, r), strict=True)
    )
    kept = r.shape[-2]
    square, grad_rest = r[..., :kept], grad_r[..., kept:]
    grad_q = grad_q + q @ r[..., kept:] @ grad_rest.mT
    turned = grad_q + q @ mirrored(square @ grad_r[..., :kept].mT - grad_q.mT @ q)
    # Dependent columns have no finite gradient, and must not stop the rest of the batch.
    is_singular = (square.diagonal(0, -2, -1) == 0).any(-1)[..., None, None]
    square = where(is_singular, eye(kept, dtype=r.dtype, device=r.device), square)
    leading = where(is_singular, math.nan, call(SOLVE, square, turned.mT).mT)
    return cat([leading, q @ grad_rest], -1)


# The signs are LAPACK's. The gradient is that of the reduced factors.
QR = Operation(
    "qr(input; complete) -> (q, r)",
    _qr_rule,
    dtypes=(float32, float64),
    gradient=(_qr_gradient,),
    decomposition=_qr,
    differentiable_results=2,
)


@autocasting(Precision.FULL, Precision.OWN)
def qr(A: Tensor, mode: str = "reduced") -> OrthogonalAndTriangular:
    """Orthonormal columns Q and an upper triangular R. Q is square if "complete", empty if "r"."""
    check_matrices("qr", A, square=False)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr: the mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    complete = mode == "complete" and A.shape[-2] > A.shape[-1]
    # Only the reflections themselves tell how the surplus columns of Q move.
    q, r = _qr(A, True) if complete and A.requires_grad else call(QR, A, complete)
    return OrthogonalAndTriangular(A.new_empty(0) if mode == "r" else q, r)


def _mirror_for(column: Tensor, row: int) -> tuple[Tensor, Tensor]:
    """The normal, of length sqrt(2), of a reflection that clears `column` below `row`.

    Also a sign for each row. It undoes the reflection of a column that was clear already, which
    is LAPACK's choice of signs.
    """
    places = arange(column.shape[-2], device=column.device).unsqueeze(-1)
    column = where(places < row, 0, column)
    largest = column.detach().abs().amax(-2, True)
    column = column / where(largest == 0, 1, largest)  # so that its squares stay in range
    length, first = root_of(column.square().sum(-2, True)), column[..., row : row + 1, :]
    normal = where(places == row, column + where(first < 0, -length, length), column)
    normal = normal / where(largest == 0, 1, length * (length + first.abs())).sqrt()
    was_clear = ((places == row) | (column == 0)).all(-2, True) & (largest != 0)
    return normal, 1 - 2 * (was_clear & (places == row)).to(column.dtype)
