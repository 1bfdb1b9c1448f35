"""The QR factors, and the Householder reflections that make them."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import Spec
from ctorch.dispatch.array_kernels.linalg import FACTORED_DTYPES
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.autograd.tracking import is_differentiated
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting, without_autocast
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.linalg.matrices import (
    check_matrices,
    identity_like,
    mirrored,
)
from ctorch.frontend.ops.linalg.solve import solve_triangular
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.reduction.statistics import root_of
from ctorch.frontend.ops.shape.diagonals import eye
from ctorch.frontend.ops.shape.joining import cat

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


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
    if input.is_complex():
        packed, tau = call(GEQRF, input)
        leading = eye(rows, kept, dtype=input.dtype, device=input.device)
        return _reflected(packed, tau, leading), packed[..., :kept, :].triu()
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
    """Q follows from the leading square of R's columns, and the rest are mapped by `Q.mH`."""
    grad_q, grad_r = (
        result.new_zeros(result.shape) if grad is None else grad
        for grad, result in zip(grads, (q, r), strict=True)
    )
    kept = r.shape[-2]
    square, grad_rest = r[..., :kept], grad_r[..., kept:]
    grad_q = grad_q + q @ r[..., kept:] @ grad_rest.mH
    turned = grad_q + q @ mirrored(square @ grad_r[..., :kept].mH - grad_q.mH @ q)
    leading = solve_triangular(square.mH, turned, upper=False, left=False)
    return cat([leading, q @ grad_rest], -1)


# The signs are LAPACK's. The gradient is that of the reduced factors.
QR = Operation(
    "qr(input; complete) -> (q, r)",
    _qr_rule,
    dtypes=FACTORED_DTYPES,
    gradient=(_qr_gradient,),
    decomposition=_qr,
    differentiable_results=2,
)


@autocasting(Precision.FULL, Precision.OWN)
def qr(A: Tensor, mode: str = "reduced") -> OrthogonalAndTriangular:
    """Orthonormal columns Q and an upper triangular R, with `A == Q @ R`.

    For [m, n] matrices, Q has min(m, n) columns if `mode` is "reduced", is square if it is
    "complete", and is empty if it is "r".
    """
    check_matrices("qr", A, square=False)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(f"qr: the mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    complete = mode == "complete" and A.shape[-2] > A.shape[-1]
    # Only the reflections themselves tell how the surplus columns of Q move.
    q, r = _qr(A, True) if complete and is_differentiated(A) else call(QR, A, complete)
    return OrthogonalAndTriangular(A.new_empty(0) if mode == "r" else q, r)


def qr_of_some(input: Tensor, some: bool = True) -> OrthogonalAndTriangular:
    """The older spelling of `linalg.qr`. Q is square unless `some`."""
    return qr(input, "reduced" if some else "complete")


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


def _no_gradient(grads: list[Tensor | None]) -> Tensor:
    raise NotImplementedError("the derivative for geqrf is not implemented; use a reduced qr")


GEQRF = Operation(
    "geqrf(input) -> (a, tau)",
    lambda input: tuple(
        Spec.dense(shape, input.dtype)
        for shape in (input.shape, (*input.shape[:-2], min(input.shape[-2:])))
    ),
    dtypes=FACTORED_DTYPES,
    gradient=(_no_gradient,),
    differentiable_results=2,
)


class Reflections(NamedTuple):
    """R, with a vector v below each element of its diagonal. Q multiplies the `1 - tau v v^H`."""

    a: Tensor
    tau: Tensor


@autocasting(Precision.FULL, Precision.OWN)
def geqrf(input: Tensor) -> Reflections:
    """The QR factors in LAPACK's packed form."""
    check_matrices("geqrf", input, square=False)
    return Reflections(*call(GEQRF, input))


def _reflected(packed: Tensor, tau: Tensor, other: Tensor, adjoint: bool = False) -> Tensor:
    """`Q @ other`. All the reflections together are `1 - V @ T @ V.mH`, for a triangular T."""
    vectors = packed[..., : tau.shape[-1]]
    vectors = vectors.tril(-1) + identity_like(vectors)
    scaled = (tau.conj_physical() if adjoint else tau).unsqueeze(-1) * vectors.mH
    weights = solve_triangular(
        scaled @ vectors, scaled @ other, upper=not adjoint, unitriangular=True
    )
    return other - vectors @ weights


def _check_reflections(caller: str, packed: Tensor, tau: Tensor) -> None:
    check_matrices(caller, packed, square=False)
    if (
        tau.shape[:-1] != packed.shape[:-2]
        or not tau.ndim
        or tau.shape[-1] > min(packed.shape[-2:])
    ):
        raise RuntimeError(
            f"{caller}: tau of shape {list(tau.shape)} does not fit matrices {list(packed.shape)}"
        )


@autocasting(Precision.FULL, Precision.OWN)
def householder_product(input: Tensor, tau: Tensor) -> Tensor:
    """The leading columns of the Q that `geqrf` has packed into `input` and `tau`."""
    _check_reflections("householder_product", input, tau)
    if input.shape[-2] < input.shape[-1]:
        raise RuntimeError(f"householder_product: too few rows in shape {list(input.shape)}")
    return _reflected(input, tau, identity_like(input))


@autocasting(Precision.FULL, Precision.OWN)
def ormqr(
    input: Tensor, tau: Tensor, other: Tensor, left: bool = True, transpose: bool = False
) -> Tensor:
    """`Q @ other`, or without `left` `other @ Q`, where `geqrf` packed Q into `input` and `tau`.

    With `transpose`, the adjoint of Q takes its place.
    """
    _check_reflections("ormqr", input, tau)
    if left:
        return _reflected(input, tau, other, transpose)
    return as_base(_reflected(input, tau, other.mH, not transpose).mT.conj_physical())
