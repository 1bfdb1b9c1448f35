"""Factorizations and linear systems by LAPACK, which beats their decompositions by far."""

from __future__ import annotations

from contextlib import suppress

import numpy as np

from ctorch.dispatch import HostArray, Kernel, float32, float64
from ctorch.dispatch.array_kernels.support import c_order


def kernels() -> list[Kernel]:
    """Each declines a matrix that LAPACK refuses, so that the decomposition words the error."""
    functions = cholesky, det, eigh, qr, slogdet, solve
    return [Kernel(each.__name__, each, (float32, float64)) for each in functions]


def cholesky(input: HostArray) -> object:
    with suppress(np.linalg.LinAlgError):
        lower = np.linalg.cholesky(input)
        if (lower.diagonal(0, -2, -1) > 0).all():  # NaN gets past some builds of LAPACK
            return c_order(lower)
    return NotImplemented


def det(input: HostArray) -> object:
    with np.errstate(all="ignore"):
        return c_order(np.asarray(np.linalg.det(input)))


def eigh(input: HostArray) -> object:
    with suppress(np.linalg.LinAlgError):
        if np.isfinite(np.tril(input)).all():
            return tuple(map(c_order, np.linalg.eigh(input)))
    return NotImplemented


def qr(input: HostArray, complete: bool) -> object:
    with suppress(np.linalg.LinAlgError):
        return tuple(map(c_order, np.linalg.qr(input, "complete" if complete else "reduced")))
    return NotImplemented


def slogdet(input: HostArray) -> object:
    return tuple(c_order(np.asarray(each)) for each in np.linalg.slogdet(input))


def solve(matrices: HostArray, sides: HostArray) -> object:
    with suppress(np.linalg.LinAlgError):
        return c_order(np.linalg.solve(matrices, sides))
    return NotImplemented
