"""Samples of determinants, linear systems and factors."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import complex128, float32, float64, int64
from ctorch.testing._notation import WIDE_FLOATS, calling, constant, holding, of, refusing
from ctorch.testing._sample import Sample

_REGULAR = holding([[[1, 4, -1], [5, 1, 2], [0, -1, 3]], [[-4, 1, 0], [1, 3, 1], [2, 0, 5]]])
_POSITIVE = holding([[[4, 1, -1], [1, 3, 0.5], [-1, 0.5, 5]]])
_SINGULAR = holding([[0, 1, 2], [0, 3, 1], [0, 2, 2]])


def _projectors(T: Any, x: Any) -> Any:
    """The sign of an eigenvector is free, and drops out of its products with itself."""
    values, vectors = T.linalg.eigh(x + x.mT)
    return values, vectors[..., :1, :] * vectors


def _largest_pair(T: Any, x: Any) -> Any:
    """PyTorch's second derivatives of these vectors disagree with finite differences."""
    values, vectors = T.lobpcg(x + x.mT, tol=1e-14)
    return values, (vectors[..., :1, :] * vectors).detach()


def _squared_by_eig(T: Any, x: Any) -> Any:
    """The order of the eigenvalues and the phases of the vectors drop out of a matrix function."""
    values, vectors = T.linalg.eig(x)
    square = T.linalg.solve(vectors, vectors * values**2, left=False)
    return square.real, T.linalg.eigvals(x).exp().sum().real


def _through_lu(T: Any, a: Any, b: Any) -> Any:
    return T.linalg.lu_solve(*T.linalg.lu_factor(a), b, adjoint=True)


def _reflections(T: Any, x: Any) -> Any:
    return T.geqrf(x.detach())


_DOUBLE = (float64,)

SAMPLES = [
    calling("det", _REGULAR),
    calling("det", of(5, 5), dtypes=(float64,)),
    calling("linalg.det", of(0, 0)),
    calling("linalg.slogdet", _REGULAR),
    calling("logdet", _POSITIVE),
    calling("linalg.solve", _REGULAR, of(3, 2)),
    calling("linalg.solve", _REGULAR, of(2, 3), dtypes=(float64,)),
    calling("linalg.solve", _REGULAR, of(1, 3), left=False, dtypes=(float64,)),
    calling("linalg.solve_triangular", _POSITIVE, of(3, 2), upper=True),
    calling("linalg.solve_triangular", _REGULAR, of(3, 1), upper=False, unitriangular=True),
    calling("linalg.cholesky", _POSITIVE),
    calling("linalg.cholesky", _POSITIVE, upper=True, dtypes=(float64,)),
    calling("linalg.qr", of(2, 4, 2)),
    calling("linalg.qr", of(2, 3), dtypes=(float64,)),
    calling("linalg.qr", holding([[2, 1], [0, -3]])),
    calling("linalg.pinv", of(2, 4, 2)),
    calling("linalg.pinv", holding([[1, 0, 0], [0, 1, 0], [0, 0, 0]])),
    calling("linalg.matrix_rank", _SINGULAR),
    calling("linalg.eigvalsh", of(2, 3, 3), "U"),
    Sample("eigenvectors", _projectors, [(3, 3)], WIDE_FLOATS),
    Sample("lobpcg", _largest_pair, [(4, 4)], _DOUBLE),
    Sample("eig", _squared_by_eig, [(3, 3)], _DOUBLE),
    Sample("lu_solve", _through_lu, [_REGULAR, (3, 1)], _DOUBLE),
    Sample("geqrf", _reflections, [(3, 2)], _DOUBLE),
    calling("linalg.lu", of(2, 3), dtypes=(float32,)),
    calling("linalg.lu_factor_ex", of(3, 2), dtypes=(float64, complex128)),
    calling("linalg.inv_ex", _REGULAR, dtypes=(float32,)),
    calling("linalg.cholesky_ex", _POSITIVE, dtypes=(float32,)),
    calling("linalg.householder_product", of(3, 2), of(2, low=0, high=1), dtypes=_DOUBLE),
    calling("linalg.matrix_exp", of(2, 2, 2, low=-1, high=1)),
    calling("linalg.pinv", of(3, 2), atol=constant(low=1e-4, high=1e-3), dtypes=_DOUBLE),
    calling("linalg.multi_dot", [of(3), of(3, 2), of(2, 4), of(4, 1)], dtypes=(float32,)),
    calling("linalg.slogdet", of(2, 2), dtypes=(complex128,)),
    refusing(RuntimeError, "linalg.lu_factor", _SINGULAR),
    refusing(RuntimeError, "det", of(2, 3)),
    refusing(RuntimeError, "det", of(2, 2), dtypes=(int64,)),
    refusing(RuntimeError, "linalg.solve", _SINGULAR, of(3)),
    refusing(RuntimeError, "linalg.inv", _SINGULAR),
    refusing(RuntimeError, "linalg.solve", _REGULAR, of(2, 2)),
    refusing(RuntimeError, "linalg.cholesky", holding([[1, 2], [2, 1]]), dtypes=(float32,)),
    refusing(RuntimeError, "linalg.qr", of(2, 2), "thin"),
]
