"""Ranks, pseudo-inverses, least squares and low-rank approximations, all by singular values."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from ctorch.dispatch import Spec, int64
from ctorch.dispatch.array_kernels.linalg import FACTORED_DTYPES
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.limits import finfo
from ctorch.frontend.calling.mutation import check_fits
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core import handles
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.linalg.factorizations import linalg_svd, svdvals
from ctorch.frontend.ops.linalg.lu import inv_ex
from ctorch.frontend.ops.linalg.matrices import (
    check_matrices,
    mirrored,
)
from ctorch.frontend.ops.linalg.norms import matrix_norm
from ctorch.frontend.ops.linalg.qr import qr
from ctorch.frontend.ops.linalg.solve import holds_vectors
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.pointwise.complex_parts import real_part, squared_magnitude
from ctorch.frontend.ops.random.sampling import randn

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _tolerances(A: Tensor, atol: Any, rtol: Any) -> tuple[Tensor, Tensor]:
    """Both as tensors. Without either, the relative one is what rounding could cause."""

    def beside(value: Any) -> Tensor:
        if isinstance(value, handles.Tensor):
            return value.detach().to(A.device, A.dtype.to_real())
        return A.new_full((), value, dtype=A.dtype.to_real())

    absolute = beside(0 if atol is None else atol)
    if rtol is None:
        rounding = finfo(A.dtype.to_real()).eps * max(A.shape[-2:])
        return absolute, where(absolute > 0, 0, beside(rounding))
    return absolute, beside(rtol)


def _significant(values: Tensor, atol: Tensor, rtol: Tensor) -> Tensor:
    """Which of the singular `values` count as other than zero."""
    return values > (values[..., :1] * rtol.unsqueeze(-1)).maximum(atol.unsqueeze(-1))


@autocasting(Precision.FULL, Precision.OWN)
def matrix_rank(
    A: Tensor,
    tol: float | Tensor | None = None,
    hermitian: bool = False,
    *,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
) -> Tensor:
    """How many singular values are above `atol`, and above `rtol` times the largest.

    Without either, `rtol` is the dtype's `eps` times the longer side. `tol` is `atol` with an
    `rtol` of 0. With `hermitian`, only the lower triangle is read.
    """
    check_matrices("matrix_rank", A, square=hermitian)
    if tol is not None:
        if atol is not None or rtol is not None:
            raise TypeError("matrix_rank: give tol, or atol and rtol, but not both")
        atol, rtol = tol, 0
    values = svdvals(mirrored(A.detach()) if hermitian else A.detach())
    return _significant(values, *_tolerances(A, atol, rtol)).sum(-1)


def _pinv(input: Tensor, atol: Tensor, rtol: Tensor, hermitian: bool) -> Tensor:
    u, s, vh = linalg_svd(mirrored(input) if hermitian else input, False)
    return vh.mH * where(_significant(s, atol, rtol), 1 / s, 0).unsqueeze(-2) @ u.mH


def _pinv_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """No product is a square of the longer side, which may be far larger than the matrix."""
    if input.shape[-2] < input.shape[-1]:
        return _pinv_gradient(grad.mH, input.mH, result.mH).mT.conj_physical()
    left, right = grad.mH @ (result @ result.mH), result.mH @ (result @ grad.mH)
    outside = (left - input @ (result @ left)) + (right - right @ (result @ input))
    return outside - result.mH @ (grad @ result.mH)


def _pinv_rule(input: Spec, *rest: Any) -> Spec:
    for tolerance in rest[:2]:
        check_fits(tolerance.shape, input.shape[:-2])
    return Spec.dense((*input.shape[:-2], *input.shape[:-3:-1]), input.dtype)


# An op for its gradient's sake: that of `svd` is not finite where singular values repeat.
PSEUDO_INVERSE = Operation(
    "pseudo_inverse(input, atol, rtol; hermitian)",
    _pinv_rule,
    dtypes=FACTORED_DTYPES,
    gradient=(_pinv_gradient, None, None),
    decomposition=_pinv,
)
# Its usual case, in which each tolerance is a number or None.
PINV = Operation(
    "pinv(input; atol, rtol)",
    lambda input, *_: _pinv_rule(input),
    dtypes=FACTORED_DTYPES,
    gradient=(_pinv_gradient,),
    decomposition=lambda input, atol, rtol: _pinv(input, *_tolerances(input, atol, rtol), False),
)


@autocasting(Precision.FULL, Precision.OWN)
def pinv(
    A: Tensor,
    rcond: float | Tensor | None = None,
    hermitian: bool = False,
    *,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
) -> Tensor:
    """The pseudo-inverse of each matrix.

    Singular values count as zero unless they are above `atol`, and above `rtol` times the largest.
    The defaults and `hermitian` are as for `matrix_rank`. `rcond` is an older name for `rtol`.
    """
    if rcond is not None and (atol is not None or rtol is not None):
        raise TypeError("pinv: give rcond, or atol and rtol, but not both")
    check_matrices("pinv", A, square=hermitian)
    given = atol, rtol if rcond is None else rcond
    if hermitian or any(isinstance(each, handles.Tensor) for each in given):
        return call(PSEUDO_INVERSE, A, *_tolerances(A, *given), bool(hermitian))
    return call(PINV, A, *(None if each is None else float(each) for each in given))


def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The older spelling of `linalg.pinv`.

    Singular values up to `rcond` times the largest count as zero.
    """
    return pinv(input, rcond)


class LeastSquares(NamedTuple):
    """The results of `lstsq`. Those that its driver does not give are empty."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@autocasting(Precision.FULL, Precision.OWN)
def lstsq(
    A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None
) -> LeastSquares:
    """The shortest X that minimises the norm of `A @ X - B`.

    Singular values below `rcond` times the largest count as zero, except for the driver "gels".
    That gives the residuals, "gelsy" the rank, and "gelsd" and "gelss" both and the singular
    values. There are residuals only if A is tall and of full rank.
    """
    check_matrices("lstsq", A, square=False)
    driver = (driver or ("gelsy" if A.is_cpu else "gels")).lower()
    if driver not in ("gels", "gelsy", "gelsd", "gelss"):
        raise RuntimeError(f"lstsq: the driver must be gels, gelsy, gelsd or gelss, got {driver!r}")
    is_vector = holds_vectors(A, B)
    sides, (rows, columns) = B.unsqueeze(-1) if is_vector else B, A.shape[-2:]
    if sides.ndim != A.ndim or sides.shape[-2] != rows:
        raise RuntimeError(
            f"lstsq: shapes {list(A.shape)} and {list(B.shape)} do not fit A @ X = B"
        )
    if rcond is not None and rcond < 0:
        rcond = finfo(A.dtype.to_real()).eps
    tolerances = _tolerances(A, None, 0 if driver == "gels" else rcond)
    inverted = call(PSEUDO_INVERSE, A, *tolerances, False)
    solution = inverted @ sides
    residuals = real_part(solution.flatten()[:0]).clone()  # none, but in the graph
    values = A.new_empty(0, dtype=A.dtype.to_real())
    rank, batch = A.new_empty(0, dtype=int64), solution.shape[:-2]
    if driver != "gels":
        found = svdvals(A.detach()).expand(*batch, -1).contiguous()
        rank = _significant(found, *tolerances).sum(-1)
        values = values if driver == "gelsy" else found
    if rows > columns and (driver == "gels" or (driver != "gelsy" and (rank == columns).all())):
        residuals = squared_magnitude(A @ solution - sides).sum(-2)
    return LeastSquares(
        as_base(solution.squeeze(-1)) if is_vector else solution, residuals, rank, values
    )


@autocasting(Precision.FULL, Precision.OWN)
def cond(A: Tensor, p: float | str | None = None) -> Tensor:
    """The norm of order `p` of each matrix, by default 2, times that of its inverse."""
    p = 2 if p is None else p
    check_matrices("cond", A, square=p not in (2, -2))
    if not A.numel():
        return A.new_zeros(A.shape[:-2], dtype=A.dtype.to_real())
    if p in (2, -2):
        values = svdvals(A)
        return values[..., 0] / values[..., -1] if p == 2 else values[..., -1] / values[..., 0]
    inverted, info = inv_ex(A)
    is_singular = info != 0
    inverted = where(is_singular[..., None, None], 0, inverted)
    return where(is_singular, math.inf, matrix_norm(A, p) * matrix_norm(inverted, p))


@autocasting(Precision.FULL, Precision.OWN)
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """An estimate of U, S and V for the `q` largest singular values of `A - M`.

    It follows a random subspace through `niter` power iterations (Halko et al., 2011).
    """
    check_matrices("svd_lowrank", A, square=False)
    if M is not None:
        A = A - M
    count = 6 if q is None else q
    basis = qr(A @ randn(A.shape[-1], count, dtype=A.dtype, device=A.device)).Q
    for _ in range(2 if niter is None else niter):
        basis = qr(A @ qr(A.mH @ basis).Q).Q
    u, s, vh = linalg_svd(basis.mH @ A, False)
    return basis @ u, s, vh.mT.conj_physical()


def pca_lowrank(
    A: Tensor, q: int | None = None, center: bool = True, niter: int = 2
) -> tuple[Tensor, Tensor, Tensor]:
    """The principal components of the rows of `A`, less their mean if `center`, as (U, S, V).

    V's columns are the `q` leading axes, by default 6 if there are so many. They are estimated by
    `svd_lowrank`, in `niter` iterations.
    """
    check_matrices("pca_lowrank", A, square=False)
    most = min(A.shape[-2:])
    if not 0 <= (q or 0) <= most or niter < 0:
        raise ValueError(
            f"pca_lowrank: needs q from 0 to {most} and niter >= 0, got {q} and {niter}"
        )
    return svd_lowrank(
        A, min(6, most) if q is None else q, niter, A.mean(-2, True) if center else None
    )
