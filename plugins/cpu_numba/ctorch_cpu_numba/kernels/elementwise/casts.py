"""Conversions between float32 and the other reals, which mixed precision makes around each op."""

from typing import Any

import numpy as np

from ...codegen.halves import HALVES
from ..loops.walks import Array
from .pointwise import apply, dense, identity, is_small

SINGLE = np.dtype(np.float32)
_FORMULAS = {
    ("float32", "float64"): identity,
    ("float64", "float32"): identity,
    **{("float32", name): half.narrow for name, half in HALVES.items()},
    **{(name, "float32"): half.widen for name, half in HALVES.items()},
}


def widened(parameter: Array) -> Array:
    """A dense array of the same values, in float32 if they are of a half type."""
    parameter = dense(parameter)
    if parameter.itemsize != 2:
        return parameter
    half = HALVES[parameter.dtype.type.__name__]
    wide: Array = apply(half.widen, 1, (parameter,), takes=(parameter.dtype,), gives=SINGLE)
    return wide


def cast(input: Array, dtype: Any) -> Any:
    if is_small(input):
        return NotImplemented
    formula = _FORMULAS.get((input.dtype.type.__name__, dtype.name))
    if formula is None:
        return NotImplemented
    return apply(formula, 4, (input,), takes=(input.dtype,), gives=dtype.numpy)
