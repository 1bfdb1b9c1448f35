"""Samples of histograms, integrals, slopes and tables of combinations."""

from __future__ import annotations

from ctorch.dispatch import float32, float64, int64
from ctorch.testing._notation import calling, constant, holding, of, refusing

_POINTS = holding([0, 0.5, 2, 2.25])

SAMPLES = [
    calling("histc", constant(12), 4, -2, 2, dtypes=(float32, float64)),
    calling("histc", constant(3, 4), 3, dtypes=(float32,)),
    calling("histogram", constant(9), 3, range=(-2, 2), density=True, dtypes=(float32,)),
    calling("trapezoid", of(2, 4), _POINTS, dtypes=(float64,)),
    calling("cumulative_trapezoid", of(3, 2), dx=0.5, dim=0, dtypes=(float32,)),
    calling("gradient", of(2, 4), spacing=[_POINTS], dim=1, edge_order=2, dtypes=(float64,)),
    calling("block_diag", of(2, 1), of(2), dtypes=(float32,)),
    calling("cartesian_prod", of(2), of(3), dtypes=(int64,)),
    calling("combinations", of(4), 3, dtypes=(float32,), reads_values=True),
    calling("linalg.vander", of(2, 3), N=4, dtypes=(float64,)),
    calling("addbmm", of(2), of(2, 3, 1), of(2, 1, 2), beta=2, dtypes=(float32,)),
    calling("addr", of(3), of(2), of(3), alpha=2, dtypes=(float32,)),
    refusing(RuntimeError, "histc", of(3), 4, 2, 1),
]
