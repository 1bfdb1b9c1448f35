"""64-bit arithmetic in a device's 32-bit primitives, which wrap around on overflow."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ctorch.dispatch.contract import Handle, HostArray, Plugin
from ctorch.dispatch.devices import device
from ctorch.dispatch.dtypes import bool_, dtype, dtype_from_numpy, float32, float64, int32
from ctorch.dispatch.spec import Shape

SIGN_BIT = -(1 << 31)


class Int64Array:
    """The handle of int64. `words` is int32, with a last dimension of the low and high word."""

    def __init__(self, words: Handle) -> None:
        self.words, self.shape = words, words.shape[:-1]


class Hardware:
    """What a plugin itself offers."""

    def __init__(self, plugin: Plugin) -> None:
        assert plugin.backend is not None
        self.backend = plugin.backend
        self.widest_float = float64 if float64 in self.backend.dtypes else float32
        self._device = device(plugin.device_type, 0)
        self._kernels = {
            (each.op, x): each.function for each in plugin.kernels for x in each.dtypes
        }

    def run(self, op: str, element: dtype, *arguments: Any) -> Handle:
        kernel = self._kernels.get((op, element))
        result = kernel(*arguments) if kernel else NotImplemented
        if result is NotImplemented:
            raise NotImplementedError(
                f"{self._device.type!r} has no int64, and ctorch needs its {op} kernel for "
                f"{element.name} to compute that"
            )
        return result

    def empty(self, shape: Shape, element: dtype) -> Array:
        return Array(self, self.run("empty", element, shape, element, self._device), element)

    def upload(self, values: HostArray) -> Array:
        handle = self.backend.from_host(values, self._device)
        return Array(self, handle, dtype_from_numpy(values.dtype))

    def upload_int64(self, values: HostArray) -> Int64Array:
        words = np.ascontiguousarray(values).reshape(-1).view(np.int32)
        return Int64Array(self.upload(words.reshape(*values.shape, 2)).handle)

    def pair(self, operand: Int64Array | int) -> Pair:
        if not isinstance(operand, Int64Array):
            operand = self.upload_int64(np.array(operand, np.int64))
        words, last = Array(self, operand.words, int32), len(operand.shape)
        return Pair(words.apply("select", last, 0), words.apply("select", last, 1))


def _operator(op: str) -> Callable[[Array, Array | float], Array]:
    return lambda self, other: self.apply(op, other)


@dataclass(eq=False)
class Array:
    """One of the device's own handles, with its dtype."""

    hardware: Hardware
    handle: Handle
    element: dtype

    __add__, __sub__, __mul__ = map(_operator, ("add", "sub", "mul"))
    __and__, __or__ = map(_operator, ("bitwise_and", "bitwise_or"))
    __floordiv__, __lt__, equals = map(_operator, ("floor_divide", "lt", "eq"))

    def apply(self, op: str, *others: Any) -> Array:
        """The result of the primitive `op`, with this as its first operand."""
        rest = [each.handle if isinstance(each, Array) else each for each in others]
        result = self.hardware.run(op, self.element, self.handle, *rest)
        return Array(self.hardware, result, bool_ if op in ("lt", "eq") else self.element)

    def __invert__(self) -> Array:
        return self.equals(False)

    def to(self, element: dtype) -> Array:
        """A contiguous copy in another dtype."""
        result = self.hardware.empty(self.handle.shape, element)
        result.apply("copy_", self)
        return result

    def any(self) -> bool:
        return bool(self.hardware.backend.to_host(self.handle).any())

    def is_below(self, other: Array) -> Array:
        """`<` of words that are read as unsigned."""
        return self + SIGN_BIT < other + SIGN_BIT

    def halves(self) -> tuple[Array, Array]:
        """The low and the high 16 bits of a word."""
        return self & 0xFFFF, self // 0x10000 & 0xFFFF


@dataclass(eq=False)
class Pair:
    """int64 values, as two arrays of one shape."""

    low: Array
    high: Array

    @staticmethod
    def of(source: Array) -> Pair:
        """Any other dtype as int64. Floats lose their fraction."""
        if not source.element.is_floating_point:
            low = source.to(int32)
            return Pair(low, (low < 0).to(int32) * -1)
        value = source.to(source.hardware.widest_float)
        size = value.apply("where", value * -1, ~(value < 0)).apply("floor")
        high = (size * 2.0**-32).apply("floor")
        words = (size - high * 2.0**32, high)
        signed = [each.apply("where", each - 2.0**32, each < 2.0**31) for each in words]
        return Pair(*(each.to(int32) for each in signed)).negated_where(value < 0)

    def as_source_for(self, element: dtype) -> Array:
        """These values in a dtype that the device has, from which it can convert to `element`."""
        if element is bool_:
            return self.low | self.high
        if not element.is_differentiable:
            return self.low
        # The low word counts as signed, so that small negative numbers do not cancel.
        wide = self.low.hardware.widest_float
        return (self.high.to(wide) + (self.low < 0).to(wide)) * 2.0**32 + self.low.to(wide)

    @property
    def shape(self) -> Shape:
        return self.low.handle.shape

    def number(self, value: int) -> Pair:
        return self.low.hardware.pair(value)

    def apply(self, op: str, *attributes: Any) -> Pair:
        """Run a primitive that only moves elements."""
        return Pair(self.low.apply(op, *attributes), self.high.apply(op, *attributes))

    def assign(self, source: Pair) -> None:
        self.low.apply("copy_", source.low)
        self.high.apply("copy_", source.high)

    def packed(self) -> Int64Array:
        """A contiguous handle with these values."""
        hardware = self.low.hardware
        result = Int64Array(hardware.empty((*self.shape, 2), int32).handle)
        hardware.pair(result).assign(self)
        return result

    def where(self, condition: Array, other: Pair) -> Pair:
        """These values where `condition` holds, and otherwise those of `other`."""
        low = self.low.apply("where", other.low, condition)
        return Pair(low, self.high.apply("where", other.high, condition))

    def negated_where(self, condition: Array) -> Pair:
        return (self.number(0) - self).where(condition, self)

    def fits_a_word(self) -> Array:
        return self.equals(Pair.of(self.low))

    def equals(self, other: Pair) -> Array:
        return self.low.equals(other.low) & self.high.equals(other.high)

    def __lt__(self, other: Pair) -> Array:
        is_tied = self.high.equals(other.high)
        return (self.high < other.high) | (is_tied & self.low.is_below(other.low))

    def __and__(self, other: Pair) -> Pair:
        return Pair(self.low & other.low, self.high & other.high)

    def __or__(self, other: Pair) -> Pair:
        return Pair(self.low | other.low, self.high | other.high)

    def __add__(self, other: Pair) -> Pair:
        low = self.low + other.low
        return Pair(low, self.high + other.high + low.is_below(self.low).to(int32))

    def __sub__(self, other: Pair) -> Pair:
        borrow = self.low.is_below(other.low).to(int32)
        return Pair(self.low - other.low, self.high - other.high - borrow)

    def __mul__(self, other: Pair) -> Pair:
        (a0, a1), (b0, b1) = self.low.halves(), other.low.halves()
        middle, carry = (a1 * b0 + (a0 * b0).halves()[1]).halves()
        overflow = a1 * b1 + carry + (a0 * b1 + middle).halves()[1]
        return Pair(self.low * other.low, overflow + self.low * other.high + self.high * other.low)

    def __rshift__(self, bits: int) -> Pair:
        if not bits:
            return self
        step = min(bits, 30)  # a greater power of two is no int32
        kept = self.low // (1 << step) & (1 << 32 - step) - 1
        incoming = self.high * (1 << 31 - step) * 2
        return Pair(kept | incoming, self.high // (1 << step)) >> bits - step

    def divided_by(self, other: Pair) -> tuple[Pair, Pair]:
        """The quotient, rounded toward zero, and the remainder."""
        if 0 not in self.shape and other.equals(self.number(0)).any():
            raise RuntimeError("ZeroDivisionError: integer division by zero")
        is_negative, is_other_negative = self.high < 0, other.high < 0
        size, divisor = self.negated_where(is_negative), other.negated_where(is_other_negative)
        if (~size.fits_a_word()).any() or (~divisor.fits_a_word()).any():
            quotient = size._long_division(divisor)
        else:
            quotient = Pair.of(size.low // divisor.low)
        quotient = quotient.negated_where(~is_negative.equals(is_other_negative))
        return quotient, self - quotient * other

    def _long_division(self, divisor: Pair) -> Pair:
        """Unsigned division. The dividend's bits leave at the top as the quotient's come in."""
        bits, rest = self, self.number(0)
        flipped = Pair(divisor.low, divisor.high + SIGN_BIT)
        for _ in range(64):
            rest = (rest + rest) | Pair.of(bits.high < 0)
            is_short = Pair(rest.low, rest.high + SIGN_BIT) < flipped
            rest = rest.where(is_short, rest - divisor)
            bits = (bits + bits) | Pair.of(~is_short)
        return bits
