"""Functions that work element by element."""

from __future__ import annotations

from ctorch.dispatch import (
    ALL_DTYPES,
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    NUMERIC_DTYPES,
    bool_,
    float32,
    float64,
    int8,
    int32,
    int64,
    uint8,
)
from ctorch.testing._notation import INF, NAN, calling, constant, holding, mask, of, refusing
from ctorch.testing._sample import Input, Sample

_BITS = (bool_, *INTEGER_DTYPES)
_REAL = (int32, *FLOAT_DTYPES)
_SPECIAL = Input(
    values=[0.0, 1.0, -1.0, 1e-20, 0.5, -2.5, 30.0, 1e20, INF, -INF, NAN], differentiable=False
)

# The range in which each function is smooth.
_SMOOTH = {
    **dict.fromkeys(
        ("exp", "exp2", "expm1", "sin", "cos", "atan", "sinh", "cosh", "asinh"), (-3, 3)
    ),
    **dict.fromkeys(("tanh", "sigmoid", "erf", "erfc", "deg2rad", "rad2deg"), (-3, 3)),
    **dict.fromkeys(("log", "log2", "log10", "log1p", "sqrt", "rsqrt", "reciprocal"), (0.2, 4)),
    **dict.fromkeys(("tan", "asin", "acos", "atanh", "erfinv"), (-0.9, 0.9)),
    "acosh": (1.2, 4),
    "logit": (0.1, 0.9),
}
_PIECEWISE = ("abs", "neg", "sign", "floor", "ceil", "trunc", "round", "square", "nan_to_num")
_TESTS = ("isnan", "isinf", "isfinite", "isposinf", "isneginf", "logical_not")
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_DIVISOR = of(3, low=1, high=4)
_SIGNED = (int8, int64, float32, float64)
_DIVIDENDS, _DIVISORS = holding([[9], [-9], [0], [8]]), holding([4, -4, 1])
_DISTANCES = holding([0, 1, 3, 7])


def _unary() -> list[Sample]:
    samples = []
    for name, (low, high) in _SMOOTH.items():
        dtypes = FLOAT_DTYPES if name == "logit" else _REAL
        samples.append(calling(name, of(2, 3, low=low, high=high), dtypes=dtypes))
        samples.append(calling(f"Tensor.{name}_", constant(low=low, high=high)))
    for name in _PIECEWISE:
        samples.append(calling(name, of(2, 3), dtypes=NUMERIC_DTYPES))
        samples.append(calling(f"Tensor.{name}_", of(0, 3)))
    samples += [calling(name, _SPECIAL) for name in (*_SMOOTH, *_PIECEWISE, *_TESTS, "frac")]
    return samples + [calling(name, of(2, 3), dtypes=ALL_DTYPES) for name in _TESTS]


def _binary() -> list[Sample]:
    samples = []
    for name in ("add", "mul", "maximum", "minimum", *_COMPARISONS):
        samples.append(calling(name, of(2, 1, 3), of(4, 1), dtypes=ALL_DTYPES))
        samples.append(calling(name, holding([1, NAN, 2, INF, 0]), holding([1, 0, NAN, 3, -1])))
    for name in ("add", "sub", "mul", "div", "pow", "fmod", "remainder", *_COMPARISONS):
        samples.append(calling(name, of(2, 3), 2, dtypes=NUMERIC_DTYPES))
        samples.append(calling(name, of(low=0.5), 1.5, dtypes=ALL_DTYPES[name == "sub" :]))
        samples.append(calling(f"Tensor.{name}_", of(2, 3, low=0.5), _DIVISOR))
    for name in ("sub", "div", "true_divide", "fmod", "remainder", "pow", "atan2", "xlogy"):
        samples.append(calling(name, of(2, 1, low=0.5), _DIVISOR, dtypes=NUMERIC_DTYPES))
    for name in ("hypot", "logaddexp"):
        samples.append(calling(name, of(2, 1), of(3), dtypes=FLOAT_DTYPES))
        edges = Input(values=[[0.0], [1e30], [-INF], [INF]], differentiable=False)
        samples.append(calling(name, edges, Input(values=[0, 1e30, -INF], differentiable=False)))
    for name in ("and", "or", "xor"):
        samples.append(calling(f"bitwise_{name}", of(2, 3, low=-90, high=90), of(3), dtypes=_BITS))
        samples.append(calling(f"Tensor.bitwise_{name}_", of(2, 3), True, dtypes=_BITS))
        samples.append(calling(f"logical_{name}", of(4, 3), mask(3), dtypes=ALL_DTYPES))
    for name in ("bitwise_left_shift", "bitwise_right_shift"):
        samples.append(
            calling(name, of(3, 1, low=-120, high=120), _DISTANCES, dtypes=INTEGER_DTYPES)
        )
        samples.append(calling(name, holding([5, -5]), 63, dtypes=(int8, int64)))
    return samples


SAMPLES = [
    *_unary(),
    *_binary(),
    Sample(
        "numbers on the left",
        lambda T, x: (2 + x, 2 - x, 2 * x, 2 / x, 2**x, 7 % x.detach()),
        [of(3, low=1)],
        NUMERIC_DTYPES,
    ),
    Sample(
        "signs and powers", lambda T, x: (-x, +x, abs(x), x**0, x**1, x**3), [(3,)], NUMERIC_DTYPES
    ),
    Sample(
        "operators on bits",
        lambda T, x: (~x, x & 6, 6 | x, x ^ 3, x << 2, 99 >> x),
        [of(4, low=0)],
        INTEGER_DTYPES,
    ),
    Sample(
        "floor division",
        lambda T, x, y: (x // y, x // 2, 7 // y),
        [constant(2, 3), constant(3, low=1)],
        NUMERIC_DTYPES,
    ),
    calling("bitwise_not", of(5), dtypes=_BITS),
    calling("add", of(2, 3), of(3), alpha=2, dtypes=NUMERIC_DTYPES),
    calling("sub", of(2, 3), 1.5, alpha=0.5),
    calling("add", of(2, 3), Input((3,), dtype=float64), dtypes=ALL_DTYPES),
    calling("mul", of(2, 3), Input((), dtype=float64), dtypes=(int32, float32)),
    calling("Tensor.add_", of(2, 3), Input((3,), dtype=float64), alpha=-2, dtypes=(float32,)),
    calling("div", _DIVIDENDS, _DIVISORS, rounding_mode="floor", dtypes=_SIGNED),
    calling("div", _DIVIDENDS, _DIVISORS, rounding_mode="trunc", dtypes=_SIGNED),
    calling("fmod", _DIVIDENDS, _DIVISORS, dtypes=_SIGNED),
    calling("remainder", _DIVIDENDS, _DIVISORS, dtypes=_SIGNED),
    calling("pow", holding([1, -1, 2, -2]), holding([[-1], [-2], [3]]), dtypes=(int64,)),
    calling("pow", of(3, low=0.5), -0.5),
    calling("atan2", holding([[0.0], [1.0], [-2.0]]), holding([-1.0, 0.0, 3.0]), dtypes=(float32,)),
    calling(
        "xlogy",
        Input(values=[0, 0, 0, 2], differentiable=False),
        Input(values=[0, -1, NAN, 0], differentiable=False),
    ),
    calling("xlogy", of(3), 2),
    calling("logit", holding([0, 0.3, 1]), 0.1, dtypes=(float32,)),
    *(calling(f"Tensor.{name}_", of(2, 3, low=0.5)) for name in ("exp", "log", "sin", "abs")),
    calling("frac", of(2, 3), dtypes=FLOAT_DTYPES),
    calling("round", holding([0.5, 1.5, 2.5, -0.5, -1.5, 0.49]), dtypes=FLOAT_DTYPES),
    calling("round", of(2, 3), decimals=2, dtypes=FLOAT_DTYPES),
    calling("round", of(2, 3, high=900), decimals=-1),
    calling("nan_to_num", holding([1, NAN, INF, -INF]), 2.0, 3.0, neginf=-4.0, dtypes=FLOAT_DTYPES),
    calling("clamp", of(4, 3), -1, 2, dtypes=NUMERIC_DTYPES[1:]),
    calling("clamp", of(4, 3), min=0.5, dtypes=_REAL),
    calling("clip", of(), max=0),
    calling("clamp", holding([-1, 0, 0.5, 1, NAN, 2]), 0, 1),
    calling("clamp", of(4, 3), of(3), of(4, 1)),
    calling("clamp", of(4, 3), 1, -1),
    calling("clamp_min", of(4, 3), of(3)),
    calling("Tensor.clamp_max_", of(4, 3), 1),
    calling("lerp", of(2, 3), of(3), 0.3, dtypes=FLOAT_DTYPES),
    calling("lerp", of(2, 3), of(3), of(2, 1, low=0, high=1)),
    calling("Tensor.lerp_", of(2, 3), of(3), 0.9),
    calling("addcmul", of(2, 3), of(3), of(2, 1), value=2, dtypes=NUMERIC_DTYPES),
    calling("Tensor.addcdiv_", of(2, 3), of(2, 1), _DIVISOR, value=-0.5, dtypes=FLOAT_DTYPES),
    calling("where", mask(2, 3), of(3), of(2, 1), dtypes=ALL_DTYPES),
    calling("where", mask(2, 3), 1.5, of(3), dtypes=_REAL),
    calling("where", mask(2, 3), 1, 0, dtypes=(int64,)),
    calling("where", mask(2, 3), dtypes=(bool_,), reads_values=True),
    calling("Tensor.where", of(2, 3), mask(3), 0.0),
    calling("masked_fill", of(2, 3), mask(3), 1, dtypes=ALL_DTYPES),
    calling("Tensor.masked_fill_", of(2, 3), mask(2, 3), of()),
    calling(
        "isclose",
        holding([1, 1, NAN, INF, 0]),
        holding([1.01, 2, NAN, INF, INF]),
        0.1,
        equal_nan=True,
    ),
    calling("isclose", of(4, 3), of(3), 0.1, 1, dtypes=(uint8, int64, float32)),
    refusing(RuntimeError, "add", of(2, 3), of(2)),
    refusing(TypeError, "add", of(2), "one"),
    refusing(TypeError, "exp", 1.0),
    refusing(RuntimeError, "add", of(2), of(2), alpha=0.5, dtypes=(int64,)),
    refusing(RuntimeError, "sub", of(2), of(2), dtypes=(bool_,)),
    refusing(RuntimeError, "neg", of(2), dtypes=(bool_,)),
    refusing(RuntimeError, "div", of(2), 2, rounding_mode="nearest"),
    refusing(RuntimeError, "remainder", of(2), 0, dtypes=(int64,)),
    refusing(RuntimeError, "floor_divide", of(2), 0, dtypes=(int64,)),
    refusing(RuntimeError, "pow", of(2), -1, dtypes=(int64,)),
    refusing(RuntimeError, "bitwise_and", of(2), of(2)),
    refusing(RuntimeError, "clamp", of(2)),
    refusing(RuntimeError, "clamp", of(2), 0, 300, dtypes=(uint8,)),
    refusing(TypeError, "sign", [1.0]),
    refusing(RuntimeError, "addcdiv", of(2), of(2), of(2), dtypes=(int64,)),
    refusing(RuntimeError, "isclose", of(2), Input((2,), dtype=float64)),
    refusing(RuntimeError, "where", of(2), of(2), of(2)),
    refusing(RuntimeError, "masked_fill", of(2), of(2), 0),
    refusing(RuntimeError, "masked_fill", of(2), mask(2), 300, dtypes=(int8,)),
    refusing(RuntimeError, "Tensor.add_", of(3), of(2, 3)),
    refusing(RuntimeError, "Tensor.div_", of(3), 2, dtypes=(int64,)),
    refusing(RuntimeError, "Tensor.sqrt_", of(3), dtypes=(int64,)),
]
