"""The LU factors, and the solvers that report a singular matrix instead of raising."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from ctorch.dispatch import Spec, int32, int64
from ctorch.dispatch.array_kernels.linalg import FACTORED_DTYPES
from ctorch.frontend.autograd.history import as_base
from ctorch.frontend.calling.calls import call
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.autocast import Precision, autocasting
from ctorch.frontend.ops.creation import arange
from ctorch.frontend.ops.indexing.indexed import require
from ctorch.frontend.ops.linalg.matrices import (
    check_matrices,
    first_failure,
    identity_like,
    require_solvable,
)
from ctorch.frontend.ops.linalg.solve import check_system, holds_vectors, solve_triangular
from ctorch.frontend.ops.pointwise.comparison import where
from ctorch.frontend.ops.shape.joining import cat

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def _swapped(places: Tensor, first: int, second: Tensor) -> Tensor:
    return where(places == first, second, where(places == second, first, places))


def _row_order(pivots: Tensor, rows: int) -> Tensor:
    places = arange(rows, device=pivots.device)
    order, pivots = places.expand(*pivots.shape[:-1], rows), pivots.to(int64) - 1
    require(((pivots >= 0) & (pivots < rows)).all(), f"lu: the pivots must be from 1 to {rows}")
    for step in range(pivots.shape[-1]):
        order = order.gather(-1, _swapped(places, step, pivots[..., step : step + 1]))
    return order.contiguous()


# Which row of the matrix ends up in each row of `L @ U`, after the swaps that `pivots` list.
ROW_ORDER = Operation(
    "row_order(pivots; rows)",
    lambda pivots, rows: Spec.dense((*pivots.shape[:-1], rows), int64),
    dtypes=(int32,),
    gradient=(),
    decomposition=_row_order,
)


def _lu_by_columns(input: Tensor, pivot: bool) -> tuple[Tensor, Tensor]:
    rows, columns = (arange(size, device=input.device) for size in input.shape[-2:])
    pivots = [rows.new_zeros(*input.shape[:-2], 0)]
    for step in range(min(input.shape[-2:])):
        sizes = input[..., step : None if pivot else step + 1, step]
        sizes = sizes.real.abs() + sizes.imag.abs() if sizes.is_complex() else sizes.abs()
        pivots.append(step + sizes.argmax(-1, True))
        input = input.take_along_dim(_swapped(rows, step, pivots[-1]).unsqueeze(-1), -2)
        row, is_below = input[..., step : step + 1, :], (rows > step).unsqueeze(-1)
        divisor = row[..., step : step + 1]
        factors = input[..., step : step + 1] / (
            where(divisor == 0, 1, divisor) if pivot else divisor
        )
        eliminated = where(columns == step, factors, input - factors * row)
        input = where(is_below & (columns >= step), eliminated, input)
    return input.contiguous(), (cat(pivots, -1) + 1).to(int32)


def _lu_gradient(grad: Tensor, packed: Tensor, pivots: Tensor) -> Tensor:
    """The leading square has the formula. The rest of U or L is one triangular solve from it."""
    (rows, columns), side = packed.shape[-2:], min(packed.shape[-2:])
    square, grad_lower = packed[..., :side, :side], grad[..., :side, :side]
    lower, upper = (square.tril(-1) + identity_like(square)).mH, square.triu().mH
    grad_upper, rest = grad_lower, []
    if columns > side:
        rest = [solve_triangular(lower, grad[..., side:], upper=True)]
        grad_lower = grad_lower - rest[0] @ packed[..., side:].mH
    if rows > side:
        rest = [solve_triangular(upper, grad[..., side:, :], upper=False, left=False)]
        grad_upper = grad_upper - packed[..., side:, :].mH @ rest[0]
    inner = (lower @ grad_lower).tril(-1) + (grad_upper @ upper).triu()
    inner = solve_triangular(lower, inner, upper=True)
    leading = solve_triangular(upper, inner, upper=False, left=False)
    whole = cat([leading, *rest], -1 if columns > side else -2)
    return _rows_at(whole, call(ROW_ORDER, pivots, rows).argsort(-1))


def _rows_at(matrices: Tensor, order: Tensor) -> Tensor:
    order = order.unsqueeze(-1)
    ndim = max(matrices.ndim, order.ndim)
    matrices, order = (each[(None,) * (ndim - each.ndim)] for each in (matrices, order))
    return matrices.take_along_dim(order, -2)


# L, less its diagonal of ones, and U share one matrix. Step i swapped rows i and `pivots[i] - 1`.
LU_FACTOR = Operation(
    "lu_factor(input; pivot) -> (packed, pivots)",
    lambda input, pivot: (
        Spec.dense(input.shape, input.dtype),
        Spec.dense((*input.shape[:-2], min(input.shape[-2:])), int32),
    ),
    dtypes=FACTORED_DTYPES,
    gradient=(_lu_gradient,),
    decomposition=_lu_by_columns,
)


class PackedFactors(NamedTuple):
    """L and U in one matrix, and the row that each step swapped with, counted from 1."""

    LU: Tensor
    pivots: Tensor


class PackedFactorsAndInfo(NamedTuple):
    """`PackedFactors`, and where U's diagonal first has a zero, counted from 1, or else 0."""

    LU: Tensor
    pivots: Tensor
    info: Tensor


class PermutedTriangles(NamedTuple):
    """The matrix is `P @ L @ U`."""

    P: Tensor
    L: Tensor
    U: Tensor


def _factored(caller: str, A: Tensor, pivot: bool, check_errors: bool) -> PackedFactorsAndInfo:
    check_matrices(caller, A, square=False)
    packed, pivots = call(LU_FACTOR, A, bool(pivot))
    info = first_failure(packed.detach().diagonal(0, -2, -1) != 0)
    if check_errors:
        require_solvable(info, f"{caller}: the matrix is singular; see lu_factor_ex or pinv")
    return PackedFactorsAndInfo(packed, pivots, info)


@autocasting(Precision.FULL, Precision.OWN)
def lu_factor_ex(
    A: Tensor, *, pivot: bool = True, check_errors: bool = False
) -> PackedFactorsAndInfo:
    """`lu_factor` that reports a singular matrix in `info`, and raises only with `check_errors`.

    The result is (LU, pivots, info), and `pivot` is as for `lu_factor`. For each matrix `info` is
    0, or the place of the first zero on U's diagonal, counting from 1.
    """
    return _factored("lu_factor_ex", A, pivot, check_errors)


@autocasting(Precision.FULL, Precision.OWN)
def lu_factor(A: Tensor, *, pivot: bool = True) -> PackedFactors:
    """The LU factors, packed for `lu_solve`. With `pivot`, rows are swapped for stability."""
    check_matrices("lu_factor", A, square=False)
    packed, pivots = call(LU_FACTOR, A, bool(pivot))
    zeros = packed.detach().diagonal(0, -2, -1) == 0
    require_solvable(zeros, "lu_factor: the matrix is singular; see lu_factor_ex or pinv")
    return PackedFactors(packed, pivots)


def packed_lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """The older spelling of `linalg.lu_factor`, or with `get_infos` of `linalg.lu_factor_ex`.

    The result is (LU, pivots), and then `info` if that is asked for. With `pivot`, rows are swapped
    for stability.
    """
    return tuple(lu_factor_ex(A, pivot=pivot))[: 3 if get_infos else 2]


def _order_of(caller: str, packed: Tensor, pivots: Tensor) -> Tensor:
    if pivots.dtype is not int32 or pivots.shape != (*packed.shape[:-2], min(packed.shape[-2:])):
        raise RuntimeError(
            f"{caller}: the pivots are {pivots.dtype.name} {list(pivots.shape)}, which lu_factor "
            f"does not give for shape {list(packed.shape)}"
        )
    return call(ROW_ORDER, pivots, packed.shape[-2])


def lu_unpack(
    LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True
) -> PermutedTriangles:
    """The matrices (P, L, U) that `linalg.lu_factor` has packed into `LU_data` and `LU_pivots`.

    P is empty without `unpack_pivots`, and L and U are without `unpack_data`.
    """
    check_matrices("lu_unpack", LU_data, square=False)
    permutation, lower, upper = (LU_data.new_empty(0) for _ in range(3))
    if unpack_pivots:
        order = _order_of("lu_unpack", LU_data, LU_pivots)
        permutation = LU_data.new_zeros(*order.shape, order.shape[-1])
        permutation.scatter_(-2, order.unsqueeze(-2), 1)
    if unpack_data:
        side = min(LU_data.shape[-2:])
        lower = LU_data[..., :side].tril(-1)
        lower.diagonal(0, -2, -1).fill_(1)
        upper = LU_data[..., :side, :].triu()
    return PermutedTriangles(permutation, lower, upper)


@autocasting(Precision.FULL, Precision.OWN)
def lu(A: Tensor, *, pivot: bool = True) -> PermutedTriangles:
    """The factors (P, L, U) of each matrix, with `A == P @ L @ U`.

    P is a permutation, L a lower triangle with ones on its diagonal, and U an upper triangle.
    Without `pivot`, no rows are swapped and P is empty.
    """
    check_matrices("lu", A, square=False)
    packed, pivots = call(LU_FACTOR, A, bool(pivot))
    return lu_unpack(packed, pivots, True, pivot)


@autocasting(Precision.FULL, Precision.OWN)
def lu_solve(
    LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False
) -> Tensor:
    """The X of `A @ X = B`, where `LU` and `pivots` are the results of `lu_factor(A)`.

    B holds matrices. Without `left` it solves `X @ A = B`, and with `adjoint` it uses `A.mH`.
    """
    check_system("lu_solve", LU, B, left)
    if not left:
        return as_base(lu_solve(LU, pivots, B.mH, adjoint=not adjoint).mT.conj_physical())
    order = _order_of("lu_solve", LU, pivots)
    if adjoint:
        half = solve_triangular(LU.mH, B, upper=False)
        return _rows_at(
            solve_triangular(LU.mH, half, upper=True, unitriangular=True), order.argsort(-1)
        )
    half = solve_triangular(LU, _rows_at(B, order), upper=False, unitriangular=True)
    return solve_triangular(LU, half, upper=True)


def solve_by_lu(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """The older spelling of `linalg.lu_solve`, which takes the right-hand side first.

    It gives the X of `A @ X = input`, where `LU_data` and `LU_pivots` are `linalg.lu_factor(A)`.
    """
    return lu_solve(LU_data, LU_pivots, input)


class SolutionAndInfo(NamedTuple):
    """The X of `A @ X = B`, which is not finite where `info` is not 0."""

    result: Tensor
    info: Tensor


class InverseAndInfo(NamedTuple):
    """An inverse, which is not finite where `info` is not 0."""

    inverse: Tensor
    info: Tensor


@autocasting(Precision.FULL, Precision.OWN)
def solve_ex(
    A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False
) -> SolutionAndInfo:
    """`solve` that reports a singular matrix in `info`, and raises only with `check_errors`.

    The result is (X, info). `left` is as for `solve`, and `info` as for `lu_factor_ex`.
    """
    is_vector = left and holds_vectors(A, B)
    sides = B.unsqueeze(-1) if is_vector else B
    check_system("solve_ex", A, sides, left)
    packed, pivots, info = _factored("solve_ex", A, True, check_errors)
    result = lu_solve(packed, pivots, sides, left=left)
    return SolutionAndInfo(as_base(result.squeeze(-1)) if is_vector else result, info)


@autocasting(Precision.FULL, Precision.OWN)
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseAndInfo:
    """`inv` that reports a singular matrix in `info`, and raises only with `check_errors`.

    The result is (inverse, info), where `info` is as for `lu_factor_ex`.
    """
    check_matrices("inv_ex", A)
    packed, pivots, info = _factored("inv_ex", A, True, check_errors)
    return InverseAndInfo(lu_solve(packed, pivots, identity_like(A)), info)
