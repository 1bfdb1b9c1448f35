"""Determinants, linear systems, and the Cholesky and QR factors.

They are composed of other ops, a column at a time, so every device has them with all their
derivatives. The price is speed on large matrices.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import float32, float64
from ctorch.dispatch.array_kernels.linalg import LinAlgError
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.core.autocast import without_autocast
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.linalg.factorizations import inverse
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.reduction.statistics import root_of
from ctorch.frontend.ops.shape.diagonals import eye
from ctorch.frontend.ops.shape.joining import cat, pad_constant

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_INDEFINITE = "cholesky: the matrix is not positive definite; add a small multiple of eye()"


def check_matrices(caller: str, input: Tensor, *, square: bool = True) -> None:
    if input.ndim < 2 or (square and input.shape[-1] != input.shape[-2]):
        kind = "square matrices" if square else "matrices"
        raise RuntimeError(f"{caller}: expected {kind}, got shape {list(input.shape)}")
    if input.dtype not in (float32, float64):
        raise RuntimeError(f"{caller}: not for {input.dtype.name}; convert the input with float()")


def mirrored(input: Tensor, *, upper: bool) -> Tensor:
    """The symmetric matrices that one triangle stands for. Their gradient is symmetric too."""
    triangle = (input.mT if upper else input).detach()
    carrier = (input + input.mT) / 2
    return triangle.tril() + triangle.tril(-1).mT + (carrier - carrier.detach())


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


def det(input: Tensor) -> Tensor:
    """The determinant of each square matrix."""
    check_matrices("det", input)
    return _pivots(input).prod(-1)


class SignAndLogarithm(NamedTuple):
    """The determinant is `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


def slogdet(input: Tensor) -> SignAndLogarithm:
    """The sign of each determinant and the logarithm of its size, which does not overflow."""
    check_matrices("slogdet", input)
    pivots = _pivots(input)
    return SignAndLogarithm(pivots.sign().prod(-1), pivots.abs().log().sum(-1))


def logdet(input: Tensor) -> Tensor:
    """The logarithm of each determinant; NaN for a negative one."""
    sign, logarithm = slogdet(input)
    return logarithm + sign.detach().log()


@without_autocast
def _solved(caller: str, matrices: Tensor, sides: Tensor, left: bool) -> Tensor:
    if sides.ndim < 2 or sides.shape[-2 if left else -1] != matrices.shape[-1]:
        raise RuntimeError(
            f"{caller}: shapes {list(matrices.shape)} and {list(sides.shape)} do not fit "
            + ("A @ X = B" if left else "X @ A = B")
        )
    if not left:
        return _solved(caller, matrices.mT, sides.mT, True).mT
    try:
        inverted = inverse(matrices)
    except LinAlgError:
        raise LinAlgError(f"{caller}: the matrix is singular; see pinv") from None
    estimate = inverted @ sides
    # One refinement makes the residual as small as elimination would.
    return estimate + inverted @ (sides - matrices @ estimate)


def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X of `A @ X = B`, or without `left` of `X @ A = B`. B holds matrices or vectors."""
    check_matrices("solve", A)
    if left and (B.ndim == 1 or B.shape == A.shape[:-1]):
        return as_base(_solved("solve", A, B.unsqueeze(-1), left).squeeze(-1))
    return _solved("solve", A, B, left)


def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """`solve` that reads one triangle of A, and with `unitriangular` takes ones as its diagonal."""
    check_matrices("solve_triangular", A)
    triangle = A.triu(int(unitriangular)) if upper else A.tril(-int(unitriangular))
    if unitriangular:
        triangle = triangle + eye(A.shape[-1], dtype=A.dtype, device=A.device)
    return _solved("solve_triangular", triangle, B, left)


@without_autocast
def cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L.mT == input`, or with `upper` its transpose."""
    check_matrices("cholesky", input)
    symmetric = mirrored(input, upper=upper)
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
    return as_base(lower.mT.contiguous()) if upper else lower


class OrthogonalAndTriangular(NamedTuple):
    """The matrix is `Q @ R`."""

    Q: Tensor
    R: Tensor


@without_autocast
def qr(A: Tensor, mode: str = "reduced") -> OrthogonalAndTriangular:
    """Orthonormal columns Q and an upper triangular R. Q is square if "complete", empty if "r"."""
    check_matrices("qr", A, square=False)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr: the mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    *batch, rows, columns = A.shape
    kept = rows if mode == "complete" else min(rows, columns)
    mirrors = []
    for done in range(min(rows - 1, columns)):
        mirrors.append(_mirror_for(A[..., done : done + 1], done))
        normal, signs = mirrors[-1]
        A = (A - normal @ (normal.mT @ A)) * signs
    triangular = A[..., :kept, :].triu()
    if mode == "r":
        return OrthogonalAndTriangular(A.new_empty(0), triangular)
    basis = eye(rows, kept, dtype=A.dtype, device=A.device).repeat(*batch, 1, 1)
    for normal, signs in reversed(mirrors):
        basis = basis * signs
        basis = basis - normal @ (normal.mT @ basis)
    return OrthogonalAndTriangular(basis, triangular)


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
