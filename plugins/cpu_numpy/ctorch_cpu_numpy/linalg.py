"""Factorizations and linear systems by LAPACK, which beats their decompositions by far."""

from __future__ import annotations

from contextlib import suppress
from math import prod
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from ctorch.dispatch import HostArray, Kernel, LinAlgError, int32
from ctorch.dispatch.array_kernels.linalg import FACTORED_DTYPES
from ctorch.dispatch.array_kernels.support import c_order
from ctorch_cpu_numpy import lapack

# `numpy.linalg` computes in double precision, and loops over a batch in C. Both suit small
# matrices. Larger ones take half the time in their own precision.
_LARGEST_SMALL = 32
_gufuncs: Any = _umath_linalg
# The values of CBLAS's options.
_LEFT, _UPPER, _LOWER, _AS_IT_IS, _OWN_DIAGONAL, _UNIT_DIAGONAL = 141, 121, 122, 111, 131, 132


def kernels() -> list[Kernel]:
    """Most decline a matrix that LAPACK refuses, so that the decomposition words the error."""
    functions = (
        *(cholesky, cholesky_ex, geqrf, lu_factor, qr),
        *(det, inverse, slogdet, solve, solve_triangular),
        *(eig, eigh, eigvals, eigvalsh, svd, svdvals),
    )
    return [
        *(Kernel(each.__name__, each, FACTORED_DTYPES) for each in functions),
        Kernel("row_order", row_order, (int32,)),
    ]


def _is_small(matrices: HostArray) -> bool:
    return min(matrices.shape[-2:]) <= _LARGEST_SMALL


def cholesky(input: HostArray) -> Any:
    found = cholesky_ex(input)
    return NotImplemented if found is NotImplemented or found[1].any() else found[0]


def cholesky_ex(input: HostArray) -> Any:
    if _is_small(input) or not lapack.is_available or not input.size:
        with suppress(np.linalg.LinAlgError):
            lower = np.linalg.cholesky(input)
            if (lower.diagonal(0, -2, -1).real > 0).all():  # NaN gets past some builds of LAPACK
                return c_order(lower), np.zeros(input.shape[:-2], np.int32)
        return NotImplemented
    # Read by columns, the lower triangle is the upper one of the conjugate.
    side, lower = input.shape[-1], lapack.stacked(input)
    infos = [
        lapack.call("potrf", each, lapack.BY_COLUMNS, ord("U"), side, each, side) for each in lower
    ]
    if min(infos) < 0 or np.isnan(lower.diagonal(0, -2, -1)).any():
        return NotImplemented
    np.copyto(lower, 0, where=~np.tri(side, dtype=bool))
    return lower.reshape(input.shape), np.array(infos, np.int32).reshape(input.shape[:-2])


def lu_factor(input: HostArray, pivot: bool) -> Any:
    if not (pivot and lapack.is_available and input.size):
        return NotImplemented
    packed = lapack.transposed(input)
    pivots = _eliminate(packed).astype(np.int32).reshape(*input.shape[:-2], -1)
    return lapack.transposed(packed).reshape(input.shape), pivots


def _eliminate(stack: HostArray) -> HostArray:
    """Overwrite each matrix, read by columns, with its LU factors. Returns the pivots."""
    count, columns, rows = stack.shape
    pivots = np.empty((count, min(rows, columns)), np.int64)
    for each, swaps in zip(stack, pivots, strict=True):
        lapack.call("getrf_work", each, lapack.BY_COLUMNS, rows, columns, each, rows, swaps)
    return pivots


def row_order(pivots: HostArray, rows: int) -> Any:
    if not (pivots.size and pivots.min() >= 1 and pivots.max() <= rows):
        return NotImplemented
    orders = []
    for swaps in (pivots.reshape(-1, pivots.shape[-1]) - 1).tolist():
        order = list(range(rows))
        for step, other in enumerate(swaps):
            order[step], order[other] = order[other], order[step]
        orders.append(order)
    return np.array(orders, np.int64).reshape(*pivots.shape[:-1], rows)


def geqrf(input: HostArray) -> Any:
    transposed, tau = np.linalg.qr(input, "raw")
    return c_order(transposed.mT), c_order(tau)


def qr(input: HostArray, complete: bool) -> Any:
    if complete or _is_small(input) or not lapack.is_available:
        return tuple(map(c_order, np.linalg.qr(input, "complete" if complete else "reduced")))
    *batch, rows, columns = input.shape
    kept, packed = min(rows, columns), lapack.transposed(input)
    r, tau = np.empty((len(packed), kept, columns), input.dtype), np.empty(kept, input.dtype)
    for i, each in enumerate(packed):
        if lapack.call("geqrf", each, lapack.BY_COLUMNS, rows, columns, each, rows, tau):
            return NotImplemented
        r[i] = np.triu(lapack.transposed(each)[0, :kept])
        if lapack.call("orgqr", each, lapack.BY_COLUMNS, rows, kept, kept, each, rows, tau):
            return NotImplemented
    q = lapack.transposed(packed[:, :kept])
    return q.reshape(*batch, rows, kept), r.reshape(*batch, kept, columns)


def det(input: HostArray) -> Any:
    if _is_small(input) or not lapack.is_available:
        return c_order(np.asarray(np.linalg.det(input)))
    sign, logarithm = _signed_logarithm(input)
    return np.asarray(sign * np.exp(logarithm), input.dtype)


def slogdet(input: HostArray) -> Any:
    if _is_small(input) or not lapack.is_available:
        return tuple(c_order(np.asarray(each)) for each in np.linalg.slogdet(input))
    sign, logarithm = _signed_logarithm(input)
    return np.asarray(sign, input.dtype), np.asarray(logarithm, np.finfo(input.dtype).dtype)


def _signed_logarithm(input: HostArray) -> tuple[HostArray, HostArray]:
    """`slogdet`, with the pivots summed in double precision. A transpose has the same one."""
    packed = lapack.stacked(input)
    swaps = (_eliminate(packed) != np.arange(1, input.shape[-1] + 1)).sum(-1)
    pivots = packed.diagonal(0, -2, -1).astype(np.result_type(input, float))
    sign, logarithm = np.sign(pivots).prod(-1) * (-1) ** swaps, np.log(abs(pivots)).sum(-1)
    return sign.reshape(input.shape[:-2]), logarithm.reshape(input.shape[:-2])


def solve(matrices: HostArray, sides: HostArray) -> Any:
    batch = np.broadcast_shapes(matrices.shape[:-2], sides.shape[:-2])
    if _is_small(matrices) or not lapack.is_available or not sides.size:
        with suppress(np.linalg.LinAlgError):
            return c_order(np.linalg.solve(matrices, sides))
        return NotImplemented
    rows, columns = sides.shape[-2:]
    factors = lapack.transposed(np.broadcast_to(matrices, (*batch, rows, rows)))
    solutions = lapack.transposed(np.broadcast_to(sides, (*batch, rows, columns)))
    options, swaps = (lapack.BY_COLUMNS, rows, columns), np.empty(rows, np.int64)
    for each, solution in zip(factors, solutions, strict=True):
        if lapack.call("gesv_work", each, *options, each, rows, swaps, solution, rows):
            return NotImplemented
    return lapack.transposed(solutions).reshape(*batch, rows, columns)


def inverse(input: HostArray) -> Any:
    found = solve(input, np.eye(input.shape[-1], dtype=input.dtype))
    if found is NotImplemented:
        raise LinAlgError("inverse: a matrix is singular, so it has no inverse")
    return found


def solve_triangular(matrices: HostArray, sides: HostArray, upper: bool, unit: bool) -> Any:
    batch = np.broadcast_shapes(matrices.shape[:-2], sides.shape[:-2])
    rows, columns = sides.shape[-2:]
    result = lapack.stacked(np.broadcast_to(sides, (*batch, rows, columns)))
    result = result.reshape(*batch, rows, columns)
    if prod(batch) > rows or (_is_small(matrices) and not lapack.is_available) or not result.size:
        return _substituted(matrices, result, upper, unit)
    if not lapack.is_available:
        return NotImplemented
    matrices = np.broadcast_to(c_order(matrices), (*batch, rows, rows))
    triangle, diagonal = _UPPER if upper else _LOWER, _UNIT_DIAGONAL if unit else _OWN_DIAGONAL
    options = lapack.BY_ROWS, _LEFT, triangle, _AS_IT_IS, diagonal, rows, columns
    one = lapack.one(result)
    for at in np.ndindex(batch):
        lapack.call("trsm", result, *options, one, matrices[at], rows, result[at], columns)
    return result


def _substituted(matrices: HostArray, sides: HostArray, upper: bool, unit: bool) -> HostArray:
    """Solve in place, a row of the whole batch at a time."""
    count = sides.shape[-2]
    for i in reversed(range(count)) if upper else range(count):
        row, known = slice(i, i + 1), slice(i + 1, None) if upper else slice(i)
        sides[..., row, :] -= matrices[..., row, known] @ sides[..., known, :]
        if not unit:
            sides[..., row, :] /= matrices[..., row, row]
    return sides


def _spectral(op: str, gufunc: Any, input: HostArray) -> Any:
    """The results of one of the functions behind `numpy.linalg`, in the precision of `input`."""
    if not np.isfinite(input).all():
        raise LinAlgError(f"{op}: a matrix holds NaN or infinity; replace them with nan_to_num()")
    found = gufunc(input.astype(np.result_type(input, float)) if _is_small(input) else input)
    real = np.finfo(input.dtype).dtype
    results = tuple(
        np.ascontiguousarray(each, real if each.dtype.kind == "f" else np.result_type(real, 1j))
        for each in (found if type(found) is tuple else [found])
    )
    if any(np.isnan(each).any() for each in results):
        raise LinAlgError(f"{op}: the algorithm failed to converge; try float64")
    return results if type(found) is tuple else results[0]


def eig(input: HostArray) -> Any:
    return _spectral("eig", _gufuncs.eig, input)


def eigvals(input: HostArray) -> Any:
    return _spectral("eigvals", _gufuncs.eigvals, input)


def eigh(input: HostArray) -> Any:
    return _spectral("eigh", _gufuncs.eigh_lo, np.tril(input))


def eigvalsh(input: HostArray) -> Any:
    return _spectral("eigvalsh", _gufuncs.eigvalsh_lo, np.tril(input))


def svd(input: HostArray, full_matrices: bool) -> Any:
    return _spectral("svd", _gufuncs.svd_f if full_matrices else _gufuncs.svd_s, input)


def svdvals(input: HostArray) -> Any:
    return _spectral("svdvals", _gufuncs.svd, input)
