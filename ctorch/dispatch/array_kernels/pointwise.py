"""Element-by-element kernels. Operands broadcast, and all but one may be Python numbers."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch.array_kernels.support import Array, widened
from ctorch.dispatch.contract import Kernel
from ctorch.dispatch.dtypes import (
    ALL_DTYPES,
    COMPLEX_DTYPES,
    FLOAT_DTYPES,
    INEXACT_DTYPES,
    INTEGER_DTYPES,
    KNOWN_DTYPES,
    NUMERIC_DTYPES,
    bool_,
)

_NAMESAKES = (
    *("sqrt", "exp", "exp2", "expm1", "log", "log2", "log10"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh"),
)
_REAL_NAMESAKES = ("log1p", "floor", "ceil", "trunc", "hypot")
_INVERTED = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
# Op name: the ufunc's name and the dtypes it serves.
_ARITHMETIC = {
    "add": ("add", ALL_DTYPES + COMPLEX_DTYPES),
    "sub": ("subtract", NUMERIC_DTYPES + COMPLEX_DTYPES),
    "mul": ("multiply", ALL_DTYPES + COMPLEX_DTYPES),
    "div": ("true_divide", INEXACT_DTYPES),
    "maximum": ("maximum", ALL_DTYPES),
    "minimum": ("minimum", ALL_DTYPES),
    "neg": ("negative", NUMERIC_DTYPES + COMPLEX_DTYPES),
    "abs": ("absolute", NUMERIC_DTYPES + COMPLEX_DTYPES),
    "bitwise_and": ("bitwise_and", (bool_, *INTEGER_DTYPES)),
    "bitwise_or": ("bitwise_or", (bool_, *INTEGER_DTYPES)),
    "bitwise_xor": ("bitwise_xor", (bool_, *INTEGER_DTYPES)),
    "bitwise_not": ("invert", (bool_, *INTEGER_DTYPES)),
    "bitwise_left_shift": ("left_shift", INTEGER_DTYPES),
    "bitwise_right_shift": ("right_shift", INTEGER_DTYPES),
    "round": ("rint", FLOAT_DTYPES),
    "atan2": ("arctan2", FLOAT_DTYPES),
    **{name: (name, FLOAT_DTYPES) for name in _REAL_NAMESAKES},
    **{name: (name, INEXACT_DTYPES) for name in _NAMESAKES},
    **{f"a{name}": (f"arc{name}", INEXACT_DTYPES) for name in _INVERTED},
}
_COMPARISONS = {
    "eq": ("equal", KNOWN_DTYPES),
    "ne": ("not_equal", KNOWN_DTYPES),
    "lt": ("less", ALL_DTYPES),
    "le": ("less_equal", ALL_DTYPES),
}


def kernels(xp: Any) -> list[Kernel]:
    def power(input: Array, exponent: Array) -> Array:
        if type(exponent) in (int, float) and exponent in (2, 3):  # many times faster than `power`
            return input * input if exponent == 2 else input * input * input
        kind = xp.result_type(input, exponent).kind
        if kind == "f" and type(exponent) is float and abs(exponent) == 0.5:
            # As in PyTorch, these are roots, which differ from powers at -0.0 and -inf.
            return xp.sqrt(input) if exponent > 0 else 1 / xp.sqrt(input)
        if kind == "f" and hasattr(exponent, "dtype"):
            result = xp.asarray(xp.power(input, exponent))
            # NumPy takes the root for an array of 0.5 too, if that is broadcast.
            differs = (exponent == 0.5) & ((input == 0) | (input == -xp.inf))
            xp.copyto(result, abs(input), where=differs)
            return result
        if kind in "fc":
            return xp.power(input, exponent)
        # NumPy refuses negative integer powers. They truncate to 0, unless the base is 1 or -1.
        negative = exponent < 0
        result = xp.power(input, exponent - negative * (exponent - exponent % 2))
        return result * ((exponent >= 0) | (abs(input) == 1))

    def dividing(ufunc: Any) -> Any:
        def kernel(input: Array, other: Array) -> Array:
            result = ufunc(input, other)
            if result.dtype.kind != "f" and result.size and not xp.all(other):
                raise RuntimeError("ZeroDivisionError: integer division by zero")
            return result

        return kernel

    def where(input: Array, other: Array, condition: Array) -> Array:
        dtype = (input if hasattr(input, "dtype") else other).dtype
        return xp.where(condition, xp.asarray(input, dtype), xp.asarray(other, dtype))

    def clamp(input: Array, low: Array, high: Array) -> Array:
        raised = input if low is None else xp.maximum(input, low)
        return raised if high is None else xp.minimum(raised, high)

    def relu(input: Array, out: Array = None) -> Array:
        return xp.maximum(input, 0, out=out)

    def relu_backward(grad: Array, result: Array) -> Array:
        return xp.where(result <= 0, xp.zeros((), grad.dtype), grad)

    found = [Kernel(op, getattr(xp, ufunc), dtypes) for op, (ufunc, dtypes) in _COMPARISONS.items()]
    for op, (ufunc, dtypes) in _ARITHMETIC.items():
        found += widened(op, getattr(xp, ufunc), dtypes, accepts_out=True)
    return [
        *found,
        *widened("pow", power, NUMERIC_DTYPES + COMPLEX_DTYPES),
        *widened("floor_divide", dividing(xp.floor_divide), NUMERIC_DTYPES),
        *widened("fmod", dividing(xp.fmod), NUMERIC_DTYPES),
        *widened("remainder", dividing(xp.remainder), NUMERIC_DTYPES),
        *widened("clamp", clamp, ALL_DTYPES),
        *widened("relu", relu, NUMERIC_DTYPES, accepts_out=True),
        Kernel("relu_backward", relu_backward, FLOAT_DTYPES),
        Kernel("where", where, KNOWN_DTYPES),
    ]
