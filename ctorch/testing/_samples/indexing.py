"""Reading and writing at indices and through masks."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import ALL_DTYPES, NUMERIC_DTYPES, float32, float64, int32, int64
from ctorch.testing._notation import WIDE_FLOATS, calling, holding, indices, mask, of, refusing
from ctorch.testing._sample import Input, Sample

_BLOCK = of(2, 3, 4)
# Writes to one place twice have no agreed winner, so these do not repeat along dimension 1.
_DISTINCT = holding([[2, 0], [1, 3]], int64)
_ROWS = holding([2, 0], int64)
_NEGATIVE, _TOO_LARGE = holding([-1], int64), holding([9], int64)
# With ties, a zero, and a place that nothing is sent to.
_SENT = (
    holding([[1, -2, 5, 4]]),
    1,
    holding([[0, 3, 0, 1, 0]], int64),
    holding([[2, -3, 2, 0, -1]]),
)


def _assigned(target: Any, index: Any, value: Any) -> Any:
    copy = target.clone()
    copy[index] = value
    return copy


SAMPLES = [
    Sample("slices", lambda T, x: (x[1], x[:, ::2, 1:], x[..., -1], x[None, 0, 5:]), [_BLOCK]),
    Sample(
        "index tensors",
        lambda T, x, i: (x[i], x[:, i, i], x[i, :, i]),
        [_BLOCK, indices((2, 3), 2)],
        ALL_DTYPES,
    ),
    Sample("lists as indices", lambda T, x: (x[[1, -1]], x[1, :, [0, 3]], x[[]]), [_BLOCK]),
    Sample("mask as index", lambda T, x, m: x[:, m], [_BLOCK, mask(3, 4)], reads_values=True),
    Sample(
        "assign to a slice", lambda T, x, v: _assigned(x, (0, slice(1, None)), v), [_BLOCK, (4,)]
    ),
    Sample(
        "assign at indices",
        lambda T, x, i, v: _assigned(x, (..., i), v),
        [_BLOCK, _ROWS, (3, 1)],
        ALL_DTYPES,
    ),
    Sample("assign through a mask", lambda T, x, m: _assigned(x, m, 1), [_BLOCK, mask(2, 3)]),
    Sample("index out of range", lambda T, x, i: x[i], [_BLOCK, _TOO_LARGE], raises=IndexError),
    calling("nonzero", _BLOCK, dtypes=ALL_DTYPES, reads_values=True),
    calling("nonzero", mask(3, 4), as_tuple=True, reads_values=True),
    calling("argwhere", of(), reads_values=True),
    calling("gather", _BLOCK, 1, indices((2, 5, 3), 3), dtypes=ALL_DTYPES),
    calling("gather", _BLOCK, -1, indices((1, 1, 2), 4)),
    calling("gather", of(3), 0, Input((4,), 0, 3, dtype=int32)),
    calling("gather", of(3), 0, indices((), 3)),
    calling("gather", of(), 0, indices((2,), 1)),
    calling("gather", of(2, 3), 1, indices((2, 0), 3)),
    calling("take_along_dim", _BLOCK, indices((1, 2, 4), 3), 1),
    calling("take_along_dim", of(6), indices((4,), 6)),
    calling("take", _BLOCK, holding([[0, -1], [5, 5]], int64)),
    calling("index_select", _BLOCK, 1, indices((5,), 3), dtypes=ALL_DTYPES),
    calling("index_select", _BLOCK, 0, indices((), 2)),
    calling("index_select", _BLOCK, -1, indices((0,), 4)),
    calling("index_select", of(), 0, indices((1,), 1)),
    calling("masked_select", of(3, 1), mask(2, 1, 4), reads_values=True),
    calling("scatter", of(3, 4), 1, _DISTINCT, of(2, 2), dtypes=ALL_DTYPES),
    calling("scatter", of(3, 4), 1, _DISTINCT, value=7),
    calling("scatter", of(), 0, indices((), 1), of()),
    calling("Tensor.scatter_", of(3, 4), -1, _DISTINCT, 1.5),
    calling("Tensor.scatter_", of(3, 4), 1, _DISTINCT, of(3, 3), dtypes=(int64,)),
    calling("Tensor.scatter_", of(3, 4), 0, indices((5, 4), 3), 2, reduce="add", dtypes=(int64,)),
    calling("scatter_add", of(3, 4), 0, indices((5, 3), 3), of(5, 3), dtypes=ALL_DTYPES),
    calling("scatter_add", of(3), 0, indices((0,), 3), of(0), dtypes=(int64,)),
    calling("Tensor.scatter_add_", of(3, 4), 1, indices((2, 6), 4), of(2, 6)),
    calling("index_add", _BLOCK, 1, indices((5,), 3), of(2, 5, 4), dtypes=NUMERIC_DTYPES),
    calling("Tensor.index_add_", of(3, 2), 0, indices((4,), 3), of(4, 2), alpha=-0.5),
    calling("index_copy", _BLOCK, -1, _ROWS, of(2, 3, 2)),
    calling("index_fill", _BLOCK, 1, holding([2, -3], int64), 5),
    calling("Tensor.index_fill_", _BLOCK, 2, indices((6,), 4), of()),
    calling(
        "index_put",
        of(5, 3, 70),
        (Input((60,), -5, 5, dtype=int64), indices((60,), 3)),
        of(60, 70),
        True,
        dtypes=(int64, *WIDE_FLOATS),
    ),
    refusing(IndexError, "index_put", of(5), (indices((5000,), 6),), of(5000), True),
    calling("index_put", of(3, 4), (_ROWS,), of(4)),
    # Only a transform uses the op that writes into a copy.
    Sample(
        "index_put under vmap",
        lambda T, x, rows, values: T.vmap(lambda x, row: x.index_put((rows,), row))(x, values),
        [(2, 3, 4), _ROWS, (2, 4)],
    ),
    calling(
        "Tensor.index_put_",
        of(3, 4),
        (indices((9,), 3), indices((9,), 4)),
        of(9),
        accumulate=True,
        dtypes=ALL_DTYPES,
    ),
    calling("masked_scatter", of(3, 4), mask(4), of(2, 6)),
    *(
        refusing(RuntimeError, "gather", of(3), 0, index)
        for index in (_NEGATIVE, _TOO_LARGE, of(1))
    ),
    *(
        refusing(IndexError, "index_select", of(3), 0, index)
        for index in (_NEGATIVE, _TOO_LARGE, _DISTINCT)
    ),
    *(refusing(RuntimeError, "scatter", of(3), 0, index, 1) for index in (_NEGATIVE, _TOO_LARGE)),
    *(
        calling(
            "scatter_reduce", *_SENT, reduce, include_self=kept, dtypes=(float32, int64)[: 1 + kept]
        )
        for reduce in ("sum", "mean", "prod", "amax", "amin")
        for kept in (True, False)
    ),
    calling("Tensor.scatter_reduce_", of(3, 2), 0, indices((6, 2), 3), of(6, 2), "amin"),
    refusing(RuntimeError, "scatter_reduce", of(3), 0, _TOO_LARGE, of(1), "amax"),
    refusing(RuntimeError, "scatter_reduce", of(3), 0, _ROWS, of(2), "median"),
    refusing(RuntimeError, "gather", of(1, 4), 1, _DISTINCT),
    refusing(RuntimeError, "scatter", of(3, 4), 1, _DISTINCT, of(1, 2)),
    refusing(RuntimeError, "scatter_add", of(3), 0, _TOO_LARGE, of(1)),
    refusing(RuntimeError, "scatter_add", of(3), 0, _ROWS, Input((2,), dtype=float64)),
    refusing(IndexError, "index_add", of(3), 0, _TOO_LARGE, of(1)),
    refusing(RuntimeError, "index_add", of(3, 2), 0, _ROWS, of(2, 3)),
    refusing(IndexError, "take", of(3), _TOO_LARGE),
    refusing(RuntimeError, "masked_select", of(3), of(3)),
    refusing(RuntimeError, "masked_scatter", of(9, 9), mask(9, 9), of(2)),
]
