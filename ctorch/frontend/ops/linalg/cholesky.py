"""The Cholesky factor of positive definite matrices, and what it solves."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import Spec, int32
from ctorch.dispatch.array_kernels.linalg import FACTORED_DTYPES
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.linalg.matrices import (
    check_matrices,
    first_failure,
    identity_like,
    mirrored,
    require_solvable,
)
from ctorch.frontend.ops.linalg.solve import check_system, solve_triangular
from ctorch.frontend.ops.pointwise.complex_parts import real_part
from ctorch.frontend.ops.shape.joining import cat, pad_constant

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


_INDEFINITE = "the matrix is not positive definite; add a small multiple of eye()"


def _cholesky_by_columns(input: Tensor) -> tuple[Tensor, Tensor]:
    symmetric = mirrored(input)
    lower = symmetric[..., :0]
    for done in range(input.shape[-1]):
        rest = symmetric[..., done:, done : done + 1]
        rest = rest - lower[..., done:, :] @ lower[..., done : done + 1, :].mH
        column = rest / real_part(rest[..., :1, :]).sqrt()
        lower = cat([lower, pad_constant(column, [(done, 0), (0, 0)], 0)], -1)
    return lower, first_failure(real_part(lower.diagonal(0, -2, -1)) > 0)


def _cholesky_gradient(grad: Tensor, lower: Tensor) -> Tensor:
    """The input stands for a symmetric matrix, so its gradient is symmetric too."""
    inner = lower.mH @ grad / 2
    half = solve_triangular(lower.mH, inner.tril() + inner.tril(-1).mH, upper=True)
    return solve_triangular(lower, half, upper=False, left=False)


# It reads the lower triangle. A factor is arbitrary where its `info` is not 0.
CHOLESKY_EX = Operation(
    "cholesky_ex(input) -> (lower, info)",
    lambda input: (Spec.dense(input.shape, input.dtype), Spec.dense(input.shape[:-2], int32)),
    dtypes=FACTORED_DTYPES,
    gradient=(_cholesky_gradient,),
    decomposition=_cholesky_by_columns,
)


def _cholesky(input: Tensor) -> Tensor:
    lower, info = call(CHOLESKY_EX, input)
    require_solvable(info, f"cholesky: {_INDEFINITE}")
    return lower


# A matrix that is not positive definite raises `LinAlgError`.
CHOLESKY = Operation(
    "cholesky(input) -> lower",
    lambda input: Spec.dense(input.shape, input.dtype),
    dtypes=FACTORED_DTYPES,
    gradient=(_cholesky_gradient,),
    decomposition=_cholesky,
)


@autocasting(Precision.FULL, Precision.OWN)
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The lower triangular L with `L @ L.mH == input`, or with `upper` its adjoint."""
    check_matrices("cholesky", input)
    return as_base(call(CHOLESKY, input.mT).mT.contiguous()) if upper else call(CHOLESKY, input)


class FactorAndInfo(NamedTuple):
    """A Cholesky factor, and the order of the first leading minor that is not positive, or 0."""

    L: Tensor
    info: Tensor


@autocasting(Precision.FULL, Precision.OWN)
def cholesky_ex(input: Tensor, *, upper: bool = False, check_errors: bool = False) -> FactorAndInfo:
    """`cholesky` that reports a failure in `info`, and raises only with `check_errors`.

    The result is the factor, which is upper triangular with `upper`, and `info`. For each matrix
    that is 0, or the size of the first leading block that is not positive definite.
    """
    check_matrices("cholesky_ex", input)
    lower, info = call(CHOLESKY_EX, input.mT if upper else input)
    if check_errors:
        require_solvable(info, f"cholesky_ex: {_INDEFINITE}")
    return FactorAndInfo(as_base(lower.mT.contiguous()) if upper else lower, info)


@autocasting(Precision.FULL, Precision.OWN)
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """The X of `A @ X = input`, where `input2` is `cholesky(A, upper)`."""
    check_system("cholesky_solve", input2, input, True)
    lower = input2.mH if upper else input2
    return solve_triangular(lower.mH, solve_triangular(lower, input, upper=False), upper=True)


@autocasting(Precision.FULL, Precision.OWN)
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of A, where `input` is `cholesky(A, upper)`."""
    check_matrices("cholesky_inverse", input)
    info = first_failure(input.diagonal(0, -2, -1) != 0)
    require_solvable(info, "cholesky_inverse: the factor has a zero on its diagonal")
    return cholesky_solve(identity_like(input), input, upper)
