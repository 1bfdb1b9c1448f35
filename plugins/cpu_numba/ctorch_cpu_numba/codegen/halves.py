"""bfloat16 and float16, which are stored in 16 bits and computed in float32.

Not every processor has instructions to convert them, so there is a way on their bits too.
"""

from llvmlite import ir

from . import compiler
from .values import FLOAT32, INT16, INT32, Half, Value, call, select

SINGLE_INFINITY, HALF_INFINITY = 0x7F800000, 0x7C00
DROPPED_BITS = 13  # of float32's mantissa, in float16
BIAS_GAP = 127 - 15


def _rounded(bits: Value, dropped: int) -> Value:
    """Shift right, rounding to the nearest, with ties to even."""
    return (bits + ((bits >> dropped & 1) + (1 << dropped - 1) - 1)) >> dropped


def from_bfloat16(bits: Value) -> Value:
    return (bits.unsigned(INT32) << 16).reinterpret()


def to_bfloat16(x: Value) -> Value:
    bits = x.reinterpret()
    return select(x.is_nan(), bits >> 16 | 0x40, _rounded(bits, 16)).to(INT16)


def _converts_float16() -> bool:
    return "+f16c" in compiler.host().features.split(",")


def from_float16(half: Value) -> Value:
    if _converts_float16():
        return half.bitcast(ir.HalfType()).converted("fpext", FLOAT32)
    return from_float16_portably(half)


def to_float16(x: Value) -> Value:
    return x.to(ir.HalfType()).bitcast(INT16) if _converts_float16() else to_float16_portably(x)


def from_float16_portably(half: Value) -> Value:
    bits = half.unsigned(INT32)
    size = bits & 0x7FFF
    moved = size << DROPPED_BITS
    normal = select(size >= HALF_INFINITY, moved | SINGLE_INFINITY, moved + (BIAS_GAP << 23))
    denormal = normal.reinterpret().like(size) * 2.0**-24
    return (
        select(size < 0x400, denormal.reinterpret(), normal) | (bits ^ size) << 16
    ).reinterpret()


def to_float16_portably(x: Value) -> Value:
    size = abs(x)
    normal = _rounded(size.reinterpret() - (BIAS_GAP << 23), DROPPED_BITS)
    # The last place of 0.5 is the spacing of the denormals, so adding it rounds to one of them.
    denormal = (size + 0.5).reinterpret() & 0x7FF
    finite = select(size < 2.0**-14, denormal, normal)
    beyond = select(x.is_nan(), normal.like(HALF_INFINITY | 0x200), HALF_INFINITY)
    return (select(size < 2.0**16, finite, beyond) | x.reinterpret() >> 16 & 0x8000).to(INT16)


# By name, since bfloat16's NumPy dtype is imported only when a program uses it.
HALVES = {"bfloat16": Half(from_bfloat16, to_bfloat16), "float16": Half(from_float16, to_float16)}


def pair(first: Value, second: Value, has_second: Value) -> Value:
    """Join the bits of two vectors of bfloat16 lane by lane, with zeros for a missing second."""
    low = first.unsigned(INT32)
    return select(has_second, low | second.unsigned(INT32) << 16, low).reinterpret()


def add_pair_products(left: Value, right: Value, addend: Value) -> Value:
    """Add the two products of each lane, which holds a pair of bfloat16. It needs AVX512-BF16."""
    pairs = (each.bitcast(INT32).raw for each in (left, right))
    return call("llvm.x86.avx512bf16.dpbf16ps.512", addend.raw.type, addend.raw, *pairs)
