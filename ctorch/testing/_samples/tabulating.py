"""Samples of statistics, integrals, tables, overwritten views and the parts of floats."""

from __future__ import annotations

from ctorch.dispatch import bool_, float32, float64, int64
from ctorch.testing._notation import NAN, calling, constant, holding, making, mask, of, refusing

_POINTS = holding([0, 0.5, 2, 2.25])
_RUNS = holding([0, 2, 2, 5], int64)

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
    calling("mode", holding([[2, 1, 2, 1, 3], [0, 5, 5, 5, 0]]), dtypes=(int64,)),
    calling("nanmedian", holding([[2, NAN, 1, 4]]), 1, dtypes=(float32,)),
    calling("nanquantile", holding([[2, NAN, 1, 4]]), 0.3, 1, dtypes=(float64,)),
    calling("cov", of(2, 4), fweights=holding([1, 2, 1, 3], int64), dtypes=(float64,)),
    calling("renorm", of(2, 3), 2, 1, 2.5, dtypes=(float32,)),
    calling("slice_scatter", of(2, 5), of(2, 2), 1, 1, 5, 2, dtypes=(float32,)),
    calling("diagonal_scatter", of(3, 2, 3), of(2, 2), 1, 0, 2, dtypes=(float32,)),
    calling("put", of(2, 2), holding([3, -1, 0], int64), of(3), True, dtypes=(float32,)),
    calling("index_reduce", of(2), 0, holding([1, 1], int64), of(2), "prod", dtypes=(float32,)),
    calling("segment_reduce", of(5, 2), "mean", offsets=_RUNS, initial=0.5, dtypes=(float32,)),
    calling("segment_reduce", of(5), "max", offsets=_RUNS, initial=0.5, dtypes=(float32,)),
    calling("masked.var", of(2, 3), 1, mask=holding([1, 0, 1], bool_), dtypes=(float32,)),
    calling("nonzero_static", mask(2, 3), size=7, dtypes=(int64,)),
    calling("copysign", of(3), holding([-1.0, 2.0, -0.0]), dtypes=(float32,)),
    calling("frexp", of(3), dtypes=(float32,)),
    calling("nextafter", constant(3), constant(3), dtypes=(float32,)),
    calling("lcm", of(4, low=-9, high=9), of(4), dtypes=(int64,)),
    making("linspace", 4.3, -3, 9, dtype=int64),
    calling("gather", of(3), 0, holding([[], []], int64), dtypes=(float32,)),
    refusing(RuntimeError, "histc", of(3), 4, 2, 1),
]
