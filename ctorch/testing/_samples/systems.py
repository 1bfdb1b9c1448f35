"""Samples of determinants, linear systems and factors."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import float32, float64, int64
from ctorch.testing._notation import WIDE_FLOATS, calling, holding, of, refusing
from ctorch.testing._sample import Sample

_REGULAR = holding([[[1, 4, -1], [5, 1, 2], [0, -1, 3]], [[-4, 1, 0], [1, 3, 1], [2, 0, 5]]])
_POSITIVE = holding([[[4, 1, -1], [1, 3, 0.5], [-1, 0.5, 5]]])
_SINGULAR = holding([[0, 1, 2], [0, 3, 1], [0, 2, 2]])


def _projectors(T: Any, x: Any) -> Any:
    """The sign of an eigenvector is free, and drops out of its products with itself."""
    values, vectors = T.linalg.eigh(x + x.mT)
    return values, vectors[..., :1, :] * vectors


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
    refusing(RuntimeError, "det", of(2, 3)),
    refusing(RuntimeError, "det", of(2, 2), dtypes=(int64,)),
    refusing(RuntimeError, "linalg.solve", _SINGULAR, of(3)),
    refusing(RuntimeError, "linalg.solve", _REGULAR, of(2, 2)),
    refusing(RuntimeError, "linalg.cholesky", holding([[1, 2], [2, 1]]), dtypes=(float32,)),
    refusing(RuntimeError, "linalg.qr", of(2, 2), "thin"),
]
