"""Conversions between float32 and the other reals, which mixed precision makes around each op.

The half types are converted on their bits, since not every processor has instructions for them.
"""

from typing import Any

from ...codegen.values import INT16, INT32, Value, select
from ..loops.walks import Array
from .pointwise import apply, identity, is_small

SINGLE_INFINITY, HALF_INFINITY = 0x7F800000, 0x7C00
DROPPED_BITS = 13  # of float32's mantissa, in float16
BIAS_GAP = 127 - 15


def _rounded(bits: Value, dropped: int) -> Value:
    """Shifted right, to the nearest, with ties to even."""
    return (bits + ((bits >> dropped & 1) + (1 << dropped - 1) - 1)) >> dropped


def from_bfloat16(bits: Value) -> Value:
    return (bits.unsigned(INT32) << 16).reinterpret()


def to_bfloat16(x: Value) -> Value:
    bits = x.reinterpret()
    return select(x.is_nan(), bits >> 16 | 0x40, _rounded(bits, 16)).to(INT16)


def from_half(half: Value) -> Value:
    bits = half.unsigned(INT32)
    size = bits & 0x7FFF
    moved = size << DROPPED_BITS
    normal = select(size >= HALF_INFINITY, moved | SINGLE_INFINITY, moved + (BIAS_GAP << 23))
    denormal = normal.reinterpret().like(size) * 2.0**-24
    return (
        select(size < 0x400, denormal.reinterpret(), normal) | (bits ^ size) << 16
    ).reinterpret()


def to_half(x: Value) -> Value:
    size = abs(x)
    normal = _rounded(size.reinterpret() - (BIAS_GAP << 23), DROPPED_BITS)
    # The last place of 0.5 is the spacing of the denormals, so adding it rounds to one of them.
    denormal = (size + 0.5).reinterpret() & 0x7FF
    finite = select(size < 2.0**-14, denormal, normal)
    beyond = select(x.is_nan(), normal.like(HALF_INFINITY | 0x200), HALF_INFINITY)
    return (select(size < 2.0**16, finite, beyond) | x.reinterpret() >> 16 & 0x8000).to(INT16)


# By name, since bfloat16's NumPy dtype is imported only when a program uses it.
_FORMULAS = {
    ("float32", "float64"): identity,
    ("float64", "float32"): identity,
    ("float32", "bfloat16"): to_bfloat16,
    ("bfloat16", "float32"): from_bfloat16,
    ("float32", "float16"): to_half,
    ("float16", "float32"): from_half,
}


def cast(input: Array, dtype: Any) -> Any:
    if is_small(input):
        return NotImplemented
    formula = _FORMULAS.get((input.dtype.type.__name__, dtype.name))
    if formula is None:
        return NotImplemented
    return apply(formula, 4, (input,), takes=(input.dtype,), gives=dtype.numpy)
