"""Linear systems."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import LinAlgError, Spec
from ctorch.dispatch.array_kernels.linalg import FACTORED_DTYPES
from ctorch.dispatch.spec import broadcast_shapes
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.linalg.factorizations import inverse
from ctorch.frontend.ops.linalg.matrices import (
    check_matrices,
    identity_like,
)
from ctorch.frontend.ops.pointwise.comparison import where

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _solve_rule(matrices: Spec, sides: Spec, *_: bool) -> Spec:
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
    grad_sides = call(SOLVE, matrices.mH, grad)
    return -(grad_sides @ result.mH) if needs[0] else None, grad_sides


# A singular matrix raises `LinAlgError`.
SOLVE = Operation(
    "solve(matrices, sides)",
    _solve_rule,
    dtypes=FACTORED_DTYPES,
    gradient=_solve_gradient,
    decomposition=_solve,
)


def check_system(caller: str, A: Tensor, B: Tensor, left: bool) -> None:
    """Raise unless A holds square matrices, and B matrices that fit them."""
    check_matrices(caller, A)
    if B.ndim < 2 or B.shape[-2 if left else -1] != A.shape[-1]:
        raise RuntimeError(
            f"{caller}: shapes {list(A.shape)} and {list(B.shape)} do not fit "
            + ("A @ X = B" if left else "X @ A = B")
        )


def holds_vectors(A: Tensor, B: Tensor) -> bool:
    """Whether B is one vector, or one for each matrix of A, rather than matrices."""
    return B.ndim == 1 or B.shape == A.shape[:-1]


@autocasting(Precision.FULL, Precision.OWN)
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X of `A @ X = B`, or without `left` of `X @ A = B`. B holds matrices or vectors."""
    if left and holds_vectors(A, B):
        return as_base(_solved(A, B.unsqueeze(-1), left).squeeze(-1))
    return _solved(A, B, left)


def _solved(A: Tensor, B: Tensor, left: bool) -> Tensor:
    check_system("solve", A, B, left)
    try:
        return call(SOLVE, A, B) if left else call(SOLVE, A.mT, B.mT).mT
    except LinAlgError:
        raise LinAlgError("solve: the matrix is singular; see pinv") from None


def _triangle(matrices: Tensor, upper: bool, unit: bool) -> Tensor:
    return matrices.triu(int(unit)) if upper else matrices.tril(-int(unit))


def _solve_triangular(matrices: Tensor, sides: Tensor, upper: bool, unit: bool) -> Tensor:
    triangle, identity = _triangle(matrices, upper, unit), identity_like(matrices)
    if unit:
        return call(SOLVE, triangle + identity, sides)
    is_singular = (triangle.diagonal(0, -2, -1) == 0).any(-1)[..., None, None]
    return where(is_singular, math.nan, call(SOLVE, where(is_singular, identity, triangle), sides))


def _solve_triangular_gradient(
    grad: Tensor, matrices: Tensor, result: Tensor, upper: bool, unit: bool, needs: tuple[bool, ...]
) -> tuple[Tensor | None, Tensor]:
    grad_sides = call(SOLVE_TRIANGULAR, matrices.mH, grad, not upper, unit)
    return _triangle(-(grad_sides @ result.mH), upper, unit) if needs[0] else None, grad_sides


# It reads one triangle, and with `unit` not its diagonal. A zero there gives infinities or NaN.
SOLVE_TRIANGULAR = Operation(
    "solve_triangular(matrices, sides; upper, unit)",
    _solve_rule,
    dtypes=FACTORED_DTYPES,
    gradient=_solve_triangular_gradient,
    decomposition=_solve_triangular,
)


@autocasting(Precision.WIDEST, Precision.WIDEST)
def solve_triangular(
    A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """The X of `A @ X = B` for a triangular A, or without `left` of `X @ A = B`.

    It reads only A's upper triangle if `upper`, and otherwise only its lower one. With
    `unitriangular` it takes ones as the diagonal. B holds matrices.
    """
    check_system("solve_triangular", A, B, left)
    if left:
        return call(SOLVE_TRIANGULAR, A, B, bool(upper), bool(unitriangular))
    return as_base(call(SOLVE_TRIANGULAR, A.mT, B.mT, not upper, bool(unitriangular)).mT)


class SolutionAndCoefficients(NamedTuple):
    """The X of `A @ X = B`, and a copy of A."""

    solution: Tensor
    cloned_coefficient: Tensor


@autocasting(Precision.FULL, Precision.OWN)
def triangular_solve(
    input: Tensor,
    A: Tensor,
    upper: bool = True,
    transpose: bool = False,
    unitriangular: bool = False,
) -> SolutionAndCoefficients:
    """The older spelling of `linalg.solve_triangular`, which takes the right-hand side first.

    The result is the X of `A @ X = input`, or with `transpose` of `A.mT @ X = input`, and a copy of
    A. `upper` and `unitriangular` describe A before it is transposed.
    """
    solution = solve_triangular(
        A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular
    )
    return SolutionAndCoefficients(solution, A.expand(*solution.shape[:-2], -1, -1).clone())


def _as_square(caller: str, A: Tensor, split: int) -> Tensor:
    side = math.prod(A.shape[:split])
    if side != math.prod(A.shape[split:]):
        raise RuntimeError(
            f"{caller}: sizes {list(A.shape[:split])} and {list(A.shape[split:])} must have the "
            "same product"
        )
    return A.reshape(side, side)


@autocasting(Precision.FULL, Precision.OWN)
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse of A under `tensordot` over `ind` dimensions."""
    if ind < 1:
        raise RuntimeError(f"tensorinv: ind must be positive, got {ind}")
    return as_base(inverse(_as_square("tensorinv", A, ind)).view(A.shape[ind:] + A.shape[:ind]))


@autocasting(Precision.FULL, Precision.OWN)
def tensorsolve(A: Tensor, B: Tensor, dims: Sequence[int] | None = None) -> Tensor:
    """The X of `tensordot(A, X, X.ndim) == B`, once A's `dims` have been moved to its end."""
    if dims is not None:
        A = A.movedim(dims, tuple(range(-len(dims), 0)))
    return as_base(solve(_as_square("tensorsolve", A, B.ndim), B.flatten()).view(A.shape[B.ndim :]))
