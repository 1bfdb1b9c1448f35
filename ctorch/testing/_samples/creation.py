"""New tensors, regular and random."""

from __future__ import annotations

from ctorch.dispatch import (
    ALL_DTYPES,
    FLOAT_DTYPES,
    NUMERIC_DTYPES,
    bool_,
    float32,
    float64,
    int8,
    int32,
    int64,
)
from ctorch.testing._notation import NAN, calling, constant, holding, making, of, refusing
from ctorch.testing._sample import Sample

_MODEL = constant(2, 3)
_WEIGHTS = constant(2, 5, low=0.1, high=1)

SAMPLES = [
    *(making("ones", 2, 3, dtype=element) for element in ALL_DTYPES),
    *(making("arange", 5, dtype=element) for element in NUMERIC_DTYPES),
    making("zeros", (0, 3)),
    making("zeros", size=()),
    Sample(
        "Python's types as dtypes",
        lambda T, x: (x.new_ones(2, dtype=bool), x.to(int), x.sum(dtype=float)),
        [_MODEL],
        (float32,),
    ),
    making("tensor", [1, 2], dtype=float),
    *(making("full", (2,), value) for value in (True, 7, 1.5)),
    Sample(
        "empty",
        lambda T, x: T.empty(2, 3, dtype=x.dtype, device=x.device).zero_(),
        [constant()],
        ALL_DTYPES,
    ),
    making("tensor", [[1, 2.5], [True, 4]]),
    making("eye", 3),
    making("eye", 2, 4, dtype=bool_),
    making("eye", 0),
    *(
        making("arange", *bounds)
        for bounds in ((2, 11, 3), (5, -1, -2), (0, 1, 0.3), (3, 3), (2.5,))
    ),
    *(making("range", *bounds) for bounds in ((1, 4), (1, 4, 0.7), (3, 1, -1))),
    *(making("linspace", -1, 2.5, steps) for steps in (0, 1, 2, 7)),
    making("linspace", 0, 10, steps=4, dtype=int64),
    making("logspace", -2, 2, 5),
    making("logspace", 0, 3, 4, base=2, dtype=float64),
    calling("zeros_like", of(2, 3), dtypes=ALL_DTYPES),
    calling("ones_like", of(2, 3), dtype=int32),
    calling("full_like", of(2, 3), 2.5, dtypes=ALL_DTYPES),
    calling("Tensor.new_zeros", _MODEL, 4),
    calling("Tensor.new_ones", _MODEL, (1, 2), dtype=bool_),
    calling("Tensor.new_full", _MODEL, (2,), 3),
    calling("Tensor.new_tensor", _MODEL, [1, 2]),
    calling("Tensor.fill_", of(2, 3), 2, dtypes=ALL_DTYPES),
    calling("Tensor.fill_", of(2, 3), of()),
    *(
        making(name, 3, 3, dtype=element, random=True)
        for name in ("rand", "randn")
        for element in FLOAT_DTYPES
    ),
    making("rand", (), random=True),
    making("randn", 0, 2, random=True),
    making("randint", 5, (2, 3), random=True),
    making("randint", -3, 5, size=(4,), dtype=int8, random=True),
    making("randperm", 7, random=True),
    making("normal", 1.0, 2.0, (2, 3), random=True),
    calling("rand_like", of(2, 3), random=True),
    calling("randn_like", of(2, 3), dtype=float64, random=True),
    calling("randint_like", of(2, 3), 5, dtypes=NUMERIC_DTYPES, random=True),
    calling("normal", _MODEL, constant(3, low=0), dtypes=FLOAT_DTYPES, random=True),
    calling("normal", 1.0, _WEIGHTS, random=True),
    calling("bernoulli", _WEIGHTS, dtypes=FLOAT_DTYPES, random=True),
    calling("multinomial", _WEIGHTS, 1, dtypes=FLOAT_DTYPES, random=True),
    calling("multinomial", _WEIGHTS, 3, random=True),
    calling("multinomial", holding([0, 1, 2]), 7, replacement=True, random=True),
    calling("poisson", constant(4, low=0, high=30), dtypes=(float64,), random=True),
    calling("Tensor.uniform_", _MODEL, -1, to=2, dtypes=FLOAT_DTYPES, random=True),
    calling("Tensor.random_", _MODEL, dtypes=ALL_DTYPES, random=True),
    calling("Tensor.bernoulli_", _MODEL, 0.3, dtypes=ALL_DTYPES, random=True),
    calling("Tensor.geometric_", _MODEL, 0.3, dtypes=NUMERIC_DTYPES, random=True),
    *(
        calling(f"Tensor.{name}_", _MODEL, random=True)
        for name in ("normal", "exponential", "log_normal", "cauchy")
    ),
    making("zeros", 2, -1, raises=RuntimeError),
    making("ones", 2.5, raises=TypeError),
    making("eye", -1, raises=RuntimeError),
    making("full", (1,), 300, dtype=int8, raises=RuntimeError),
    making("arange", 0, 5, -1, raises=RuntimeError),
    making("linspace", 0, 1, -1, raises=RuntimeError),
    making("rand", 2, dtype=int64, raises=RuntimeError),
    making("randint", 3, 3, (2,), raises=RuntimeError),
    making("randint", 300, (2,), dtype=int8, raises=RuntimeError),
    refusing(RuntimeError, "bernoulli", holding([0.5, 1.5])),
    refusing(RuntimeError, "normal", of(2), holding([1, -1])),
    refusing(RuntimeError, "poisson", holding([-1])),
    *(
        refusing(RuntimeError, "multinomial", holding(weights), 1)
        for weights in ([1, -1, 1], [0, 0], [1, NAN])
    ),
    refusing(RuntimeError, "multinomial", _WEIGHTS, 6),
    refusing(RuntimeError, "Tensor.uniform_", of(2), 1, 0),
    refusing(RuntimeError, "Tensor.exponential_", of(2), 0),
    refusing(RuntimeError, "Tensor.geometric_", of(2), 0),
]
