"""Sort keys: integers that have the order of any dtype's elements, with every NaN last."""

from typing import NamedTuple

import numpy as np
from llvmlite import ir

from ...codegen.simd import Simd
from ...codegen.values import INT32, INT64, Value, select
from ..loops.walks import DType

INFINITIES = {"float16": 0x7C00, "bfloat16": 0x7F80, "float32": 0xFF << 23, "float64": 0x7FF << 52}


class Order(NamedTuple):
    """This tells how the bits of one dtype become keys."""

    bits: int
    is_signed: bool
    infinity: int | None

    @classmethod
    def of(cls, dtype: DType) -> "Order":
        return cls(8 * dtype.itemsize, dtype.kind not in "bu", INFINITIES.get(dtype.type.__name__))

    @property
    def simd(self) -> Simd:
        """These vectors have a lane for each key that a register holds."""
        return Simd.of(np.dtype(f"f{self.key.width // 8}"))

    @property
    def stored(self) -> ir.Type:
        return ir.IntType(self.bits)

    @property
    def key(self) -> ir.Type:
        return INT64 if self.bits == 64 else INT32

    @property
    def lowest(self) -> int:
        return -(1 << int(self.key.width) - 1)

    def keys(self, bits: Value) -> Value:
        """Return the keys of elements that were loaded as integers. Both zeros have one key."""
        wide = bits.to(self.key) if self.is_signed else bits.unsigned(self.key)
        if self.infinity is None:
            return wide
        size = wide & (1 << self.bits - 1) - 1
        return select(size > self.infinity, self.infinity + 1, select(wide < 0, -size, size))
