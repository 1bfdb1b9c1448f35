"""Reductions, running totals, sorting and searching."""

from __future__ import annotations

from ctorch.dispatch import (
    ALL_DTYPES,
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    NUMERIC_DTYPES,
    float32,
    float64,
    int32,
    int64,
)
from ctorch.testing._notation import INF, NAN, calling, constant, holding, indices, of, refusing
from ctorch.testing._sample import Sample

_BLOCK = of(2, 3, 4)
_TIES = holding([[4, 1, 4, 1], [2, 2, 0, 2]])
_WITH_NAN = holding([[2, NAN, -1, INF], [3, 0, -INF, 1]])
_WITH_ZEROS = holding([[2, 0, 3, 1.5], [0, 4, 0, 2], [1, 2, 3, 0.5]])
_SORTED = holding([1, 2, 2, 2, 5, 9])
_EXACT = (int64, float32, float64)

_OVER_SEVERAL_DIMS = {
    **dict.fromkeys(("sum", "amax", "amin", "any", "all", "nansum", "logsumexp"), ALL_DTYPES),
    **dict.fromkeys(("mean", "nanmean", "var", "std", "var_mean", "std_mean"), FLOAT_DTYPES),
}
_OVER_ONE_DIM = ("prod", "argmax", "argmin", "max", "min")
_ALONG_A_DIM = ("cumsum", "cumprod", "cummax", "cummin")


def _regular() -> list[Sample]:
    samples = []
    for name, dtypes in _OVER_SEVERAL_DIMS.items():
        samples.append(calling(name, _BLOCK, (0, -1), dtypes=dtypes))
        samples.append(calling(name, _BLOCK, dim=1, keepdim=True))
        samples.append(calling(name, of(0, 3), -1))
        samples.append(calling(name, constant(), 0))
    for name in (*_OVER_SEVERAL_DIMS.keys() - {"logsumexp"}, *_OVER_ONE_DIM):
        samples.append(calling(name, _BLOCK))
    for name in (*_OVER_ONE_DIM, *_ALONG_A_DIM):
        samples.append(calling(name, _BLOCK, -2, dtypes=NUMERIC_DTYPES))
        samples += [calling(name, of(), 0), calling(name, of(0, 3), 1)]
    samples += [calling(name, _BLOCK, dim=0, keepdim=True) for name in _OVER_ONE_DIM]
    for name in ("amax", "amin", "max", "min", "argmax", "argmin", "cummax", "cummin"):
        samples.append(calling(name, _TIES, 1, dtypes=_EXACT))
        samples.append(calling(name, _WITH_NAN, 1))
    for name in ("sum", "prod", "mean", "any", "all", "logsumexp", "cumsum", "cumprod"):
        samples.append(calling(name, of(0, 3), 0))
    for name in ("sum", "prod", "cumsum", "cumprod"):
        samples.append(calling(name, of(2, 3), 1, dtype=float64, dtypes=(int32, float32)))
        samples.append(calling(name, constant(2, 3), 1, dtype=int32, dtypes=(int64, float32)))
    for name in ("sum", "amax", "argmax", "max", "prod", "var", "cumsum", "sort", "median"):
        samples.append(refusing(IndexError, name, of(2, 3), 2))
    for name in ("amax", "argmin", "max", "median"):
        samples.append(refusing(IndexError, name, of(0, 3), 0))
    return sorted(samples, key=lambda sample: sample.name)


def _norms() -> list[Sample]:
    samples = []
    for order in (0, 1, 2, 3, 0.5, -1, INF, -INF):
        samples.append(
            calling("linalg.vector_norm", _BLOCK if order else constant(2, 3), order, (0, -1))
        )
    for order in (1, 2, 3, INF):
        samples.append(
            calling("norm", holding([[0, 0], [0, -2], [3, -3]]), order, 1, dtypes=(float32,))
        )
    for kind in ("fro", "nuc", 1, -1, 2, -2, INF, -INF):
        samples.append(calling("linalg.norm", _BLOCK, kind, (2, 0), True))
    return samples


SAMPLES = [
    *_regular(),
    *_norms(),
    calling("sum", of(40, 70), 0),
    calling("sum", _BLOCK, axis=1, keepdims=True),
    calling("Tensor.sum_to_size", _BLOCK, 3, 1),
    calling("mean", of(2, 3), dtype=float64, dtypes=(int64, float32)),
    calling("nansum", holding([1, NAN, 2])),
    calling("nanmean", holding([1, NAN, 2])),
    calling("count_nonzero", _BLOCK, dtypes=ALL_DTYPES),
    calling("count_nonzero", _WITH_ZEROS, dim=1),
    calling("var", _BLOCK, False),
    calling("var", _BLOCK, 1, False, True),
    calling("std", _BLOCK, dim=(1, 2), correction=2),
    calling("std", holding([[1, 1], [1, 2]]), 1, dtypes=(float32,)),
    calling("logsumexp", holding([[1000, 1000], [-INF, 0], [-1000, -999]]), 1, dtypes=(float64,)),
    calling("logcumsumexp", of(2, 5), 1),
    calling("prod", _WITH_ZEROS, 1, dtypes=(float32,)),
    calling("cumprod", _WITH_ZEROS, 1),
    calling("Tensor.cumsum_", of(2, 9), 1),
    calling("diff", _BLOCK, dtypes=ALL_DTYPES),
    calling("diff", of(3, 2), 2, 0, of(1, 2), of(2, 2)),
    calling("max", _TIES, dtypes=_EXACT),
    calling("max", of(2, 3), of(3)),
    calling("min", of(2, 3), other=of(3)),
    calling("argmax", _BLOCK, keepdim=True),
    calling("aminmax", constant(2, 3), dim=1),
    calling("norm", _BLOCK, dtypes=FLOAT_DTYPES),
    calling("norm", of(), 1),
    calling("norm", of(0, 3), dim=0),
    calling("norm", of(3, 4), "nuc"),
    calling("Tensor.norm", _BLOCK, dim=-1, keepdim=True, dtype=float64),
    calling("linalg.norm", _BLOCK),
    calling("linalg.norm", _BLOCK, 1, dim=1),
    calling("linalg.matrix_norm", _BLOCK),
    calling("dist", of(2, 3), of(3), 3),
    calling("cdist", of(2, 4, 3), of(5, 3)),
    calling("cdist", of(4, 3), of(5, 3), 1),
    calling("cdist", of(4, 8), of(5, 8), compute_mode="use_mm_for_euclid_dist"),
    *(
        calling("sort", _BLOCK, dim=1, descending=down, stable=True, dtypes=ALL_DTYPES)
        for down in (False, True)
    ),
    *(calling("sort", _WITH_NAN, descending=down, stable=True) for down in (False, True)),
    calling("sort", of()),
    calling("argsort", of(2, 0)),
    calling("argsort", _BLOCK, 0, True),
    calling("topk", _BLOCK, 2),
    calling("topk", _BLOCK, k=0, dim=0),
    calling("topk", of(), 1),
    calling("topk", _WITH_NAN, 2),
    calling("topk", of(2, 40), 3),
    calling("topk", of(40, 2, low=-1e6, high=1e6), 3, 0, largest=False, dtypes=_EXACT),
    *(
        calling("quantile", _BLOCK, 0.4, 2, interpolation=kind)
        for kind in ("lower", "higher", "nearest", "midpoint")
    ),
    calling("quantile", _BLOCK, of(2, low=0, high=1), 1, True),
    calling("quantile", _BLOCK, 0.9),
    calling("quantile", holding([[1, NAN, 0], [3, 1, 2]]), 0, 1, dtypes=(float32,)),
    refusing(RuntimeError, "quantile", _BLOCK, 1.5),
    calling("any", _BLOCK, ()),
    calling("kthvalue", _BLOCK, 2, 1, True),
    calling("median", _BLOCK),
    calling("median", _TIES, dtypes=_EXACT),
    calling("median", constant(0)),
    calling("median", _BLOCK, -1),
    calling("median", _WITH_NAN, 1, True),
    calling("searchsorted", _SORTED, holding([[0, 2], [5, 10]]), dtypes=NUMERIC_DTYPES),
    calling("searchsorted", _SORTED, holding([2, NAN, 8.5]), side="right", out_int32=True),
    calling("searchsorted", _SORTED, 2.5, dtypes=_EXACT),
    calling("searchsorted", of(0), of(2)),
    calling(
        "searchsorted", holding([[3, 1], [0, 2]]), of(2, 4), sorter=holding([[1, 0], [0, 1]], int64)
    ),
    calling("bucketize", holding([2, 3]), _SORTED, right=True),
    calling("isin", of(3, 4), holding([2, 0, 2]), dtypes=INTEGER_DTYPES),
    calling("isin", constant(3), constant(0), invert=True),
    calling("bincount", of(9, low=0, high=6), dtypes=INTEGER_DTYPES, reads_values=True),
    calling("bincount", indices((9,), 4), constant(9), minlength=6, reads_values=True),
    calling("bincount", indices((0,), 4), reads_values=True),
    calling("unique", constant(3, 4), dtypes=ALL_DTYPES, reads_values=True),
    calling("unique", of(0), return_counts=True, dtypes=(int64,), reads_values=True),
    *(
        calling(
            name,
            of(*shape, low=0, high=2),
            return_inverse=True,
            return_counts=True,
            dim=dim,
            dtypes=(int64,),
            reads_values=True,
        )
        for name in ("unique", "unique_consecutive")
        for shape, dim in (((3, 4), None), ((2, 9), 1))
    ),
    refusing(RuntimeError, "sum", _BLOCK, (0, -3)),
    refusing(RuntimeError, "mean", of(3), dtypes=(int64,)),
    refusing(RuntimeError, "var", of(3), dtypes=(int64,)),
    refusing(RuntimeError, "norm", of(3), dtypes=(int64,)),
    refusing(RuntimeError, "linalg.norm", _BLOCK, 1),
    refusing(RuntimeError, "linalg.matrix_norm", _BLOCK, 3),
    refusing(RuntimeError, "cdist", of(2, 3), of(2, 4)),
    refusing(RuntimeError, "max", of(0)),
    refusing(RuntimeError, "amin", of(0)),
    refusing(RuntimeError, "topk", of(3), 4),
    refusing(RuntimeError, "kthvalue", of(3), 0),
    refusing(RuntimeError, "searchsorted", of(2, 3), of(3, 3)),
    refusing(RuntimeError, "bincount", holding([1, -1]), dtypes=(int64,)),
    refusing(RuntimeError, "bincount", of(3)),
    refusing(TypeError, "sum", [1, 2]),
    refusing(TypeError, "cumsum", of(3)),
]
