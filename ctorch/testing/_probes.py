"""Samples that only a device runs: sizes beyond a tile, a block or a grid, and edge values."""

from __future__ import annotations

from ctorch.dispatch import float32, int32
from ctorch.testing._notation import INF, NAN, WIDE_FLOATS, calling, constant, indices, mask
from ctorch.testing._sample import Input, Sample

_FLOAT, _BOTH = (float32,), (float32, int32)
_UNARY = ("exp", "log", "log1p", "sqrt", "sin", "cos", "tanh", "floor")
_BINARY = ("add", "sub", "mul", "div", "pow", "atan2", "fmod", "eq", "lt")

# Both sizes are prime, one is over 1,024, and their product is over 65,536.
_ROWS, _COLUMNS = 67, 1031
_LARGE, _ROW = constant(_ROWS, _COLUMNS, low=1), constant(_COLUMNS, low=1)
_SIGNED = constant(_ROWS, _COLUMNS)

# None is large, because a call's tolerance grows with its largest finite result.
_EDGES = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, INF, -INF, NAN]
_ACROSS = Input(values=_EDGES, differentiable=False)
_DOWN = Input(values=[[each] for each in _EDGES], differentiable=False)

PROBES = [
    *(calling(name, _LARGE, dtypes=_FLOAT) for name in _UNARY),
    *(calling(name, _LARGE, _ROW, dtypes=_FLOAT) for name in _BINARY),
    *(
        calling(name, _LARGE, _ROW, dtypes=(int32,))
        for name in ("add", "floor_divide", "bitwise_and", "bitwise_or")
    ),
    calling("where", mask(_ROWS, _COLUMNS), _LARGE, _ROW, dtypes=_BOTH),
    calling("Tensor.copy_", _LARGE, _ROW, dtypes=_BOTH),
    Sample(
        "long sums",  # of whole numbers, which are exact in any order
        lambda T, x: [x.floor().sum(dims) for dims in (0, 1, (0, 1))],
        [_LARGE],
        _BOTH,
    ),
    Sample("long maxima", lambda T, x: [x.amax(0), x.amax(1), x.amax()], [_SIGNED], _FLOAT),
    calling("argsort", constant(3, _COLUMNS), dim=1, stable=True, dtypes=_BOTH),
    *(calling(name, constant(3, _COLUMNS), 1, dtypes=_FLOAT) for name in ("softmax", "argmax")),
    calling("nn.functional.layer_norm", constant(3, _COLUMNS), [_COLUMNS], dtypes=_FLOAT),
    calling("matmul", constant(131, 263), constant(263, _ROWS), dtypes=_BOTH),
    calling("matmul", _SIGNED, constant(_COLUMNS), dtypes=_FLOAT),
    calling("index_select", _SIGNED, 1, indices((_COLUMNS,), _COLUMNS), dtypes=_BOTH),
    calling("index_add", _SIGNED, 1, indices((_COLUMNS,), _COLUMNS), _LARGE, dtypes=_BOTH),
    *(calling(name, _ACROSS, dtypes=WIDE_FLOATS) for name in _UNARY),
    *(calling(name, _DOWN, _ACROSS, dtypes=WIDE_FLOATS) for name in _BINARY),
    calling("log1p", constant(9, low=-1e-6, high=1e-6)),
]
