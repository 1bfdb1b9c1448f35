"""The primitives that take or return int64."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from ctorch.dispatch.contract import Handle
from ctorch.dispatch.devices import device
from ctorch.dispatch.dtypes import bool_, dtype, int32, int64
from ctorch.dispatch.int64_emulation.words import SIGN_BIT, Array, Hardware, Int64Array, Pair
from ctorch.dispatch.spec import Shape

Operand = Int64Array | int
Indices = list[Int64Array]


def _on_words(op: str, hardware: Hardware, input: Int64Array, *attributes: Any) -> Int64Array:
    return Int64Array(hardware.run(op, int32, input.words, *attributes))


def _permute(hardware: Hardware, input: Int64Array, dims: Shape) -> Int64Array:
    return _on_words("permute", hardware, input, (*dims, len(dims)))


def _reshaping(op: str, hardware: Hardware, input: Int64Array, shape: Shape) -> Int64Array:
    return _on_words(op, hardware, input, (*shape, 2))


def _empty(hardware: Hardware, shape: Shape, dtype: dtype, device: device) -> Int64Array:
    return Int64Array(hardware.empty((*shape, 2), int32).handle)


def _copy_(hardware: Hardware, target: Int64Array, source: Handle) -> None:
    if not isinstance(source, Int64Array):  # only its host copy tells what dtype it has
        with np.errstate(invalid="ignore"):
            source = hardware.upload_int64(hardware.backend.to_host(source).astype(np.int64))
    hardware.run("copy_", int32, target.words, source.words)


def _copy_from_int64(hardware: Hardware, element: dtype, target: Handle, source: Handle) -> Any:
    if not isinstance(source, Int64Array):
        return NotImplemented
    hardware.run("copy_", element, target, hardware.pair(source).as_source_for(element).handle)
    return None


def _cast_to_int64(hardware: Hardware, element: dtype, input: Handle, dtype: dtype) -> Any:
    if dtype is not int64:
        return NotImplemented
    return Pair.of(Array(hardware, input, element)).packed()


def _binary(
    function: Callable[[Pair, Pair], Any], hardware: Hardware, input: Operand, other: Operand
) -> Handle:
    result = function(hardware.pair(input), hardware.pair(other))
    return result.packed() if isinstance(result, Pair) else result.handle


def _where(hardware: Hardware, input: Operand, other: Operand, condition: Handle) -> Int64Array:
    mask = Array(hardware, condition, bool_)
    return hardware.pair(input).where(mask, hardware.pair(other)).packed()


def _floor_divide(hardware: Hardware, input: Operand, other: Operand) -> Int64Array:
    dividend, divisor = hardware.pair(input), hardware.pair(other)
    if isinstance(other, int) and other > 0 and other.bit_count() == 1:
        return (dividend >> other.bit_length() - 1).packed()
    quotient, rest = dividend.divided_by(divisor)
    is_rounded_up = ~rest.equals(rest.number(0)) & ~(rest.high < 0).equals(divisor.high < 0)
    return (quotient - Pair.of(is_rounded_up)).packed()


def _power(base: Pair, exponent: Pair) -> Pair:
    """A negative power truncates to 0, unless the base is 1 or -1."""
    zero, one = base.number(0), base.number(1)
    is_negative = exponent.high < 0
    result = zero.where(is_negative & ~base.negated_where(base.high < 0).equals(one), one)
    exponent = (exponent & one).where(is_negative, exponent)
    result = result.apply("expand", np.broadcast_shapes(base.shape, exponent.shape))
    while (zero < exponent).any():
        result = (result * base).where((exponent & one).equals(one), result)
        base, exponent = base * base, exponent >> 1
    return result


def _matmul(left: Pair, right: Pair) -> Pair:
    shape = (
        *np.broadcast_shapes(left.shape[:-2], right.shape[:-2]),
        left.shape[-2],
        right.shape[-1],
    )
    total = left.number(0).apply("expand", shape)
    for inner in range(left.shape[-1]):
        column = left.apply("slice", len(left.shape) - 1, inner, inner + 1, 1)
        total = total + column * right.apply("slice", len(right.shape) - 2, inner, inner + 1, 1)
    return total


def _reduce(
    combine: Callable[[Pair, Pair], Pair],
    hardware: Hardware,
    input: Int64Array,
    dims: Shape,
    keepdim: bool,
) -> Int64Array:
    """Fold each dimension in half until one element is left."""
    values = hardware.pair(input)
    for dim in sorted(dims, reverse=True):
        if not values.shape[dim]:
            shape = (*values.shape[:dim], 1, *values.shape[dim + 1 :])
            values = values.number(0).apply("expand", shape)
        while (size := values.shape[dim]) > 1:
            part, half = partial(values.apply, "slice", dim), size // 2
            values = combine(part(0, half, 1), part(half, 2 * half, 1))
            if size % 2:
                first = values.apply("slice", dim, 0, 1, 1)
                first.assign(combine(first, part(size - 1, size, 1)))
        if not keepdim:
            values = values.apply("select", dim, 0)
    return values.packed()


def _order(values: Array, dim: int) -> Array:
    return values.apply("argsort", dim).to(int32)


def _argsort_narrow(hardware: Hardware, element: dtype, input: Handle, dim: int) -> Int64Array:
    return Pair.of(_order(Array(hardware, input, element), dim)).packed()


def _argsort(hardware: Hardware, input: Int64Array, dim: int) -> Int64Array:
    """Two stable sorts, the first by the low word."""
    values, axes = hardware.pair(input), np.indices(input.shape, np.int32, sparse=True)
    places = [hardware.upload(axis).apply("expand", input.shape).handle for axis in axes]

    def arranged(array: Array, order: Array) -> Array:
        return array.apply("index", [*places[:dim], order.handle, *places[dim + 1 :]])

    first = _order(values.low + SIGN_BIT, dim)
    return Pair.of(arranged(first, _order(arranged(values.high, first), dim))).packed()


def _narrowed(hardware: Hardware, indices: Indices) -> list[Handle]:
    """The indices as int32. One that does not fit stays out of range."""
    pairs = map(hardware.pair, indices)
    return [each.low.apply("where", SIGN_BIT, each.fits_a_word()).handle for each in pairs]


def _index_narrow(hardware: Hardware, element: dtype, input: Handle, indices: Indices) -> Handle:
    return hardware.run("index", element, input, _narrowed(hardware, indices))


def _index(hardware: Hardware, input: Int64Array, indices: Indices) -> Int64Array:
    return _on_words("index", hardware, input, _narrowed(hardware, indices))


def _put_narrow(
    hardware: Hardware, element: dtype, target: Handle, values: Handle, indices: Indices, adds: bool
) -> None:
    hardware.run("index_put_", element, target, values, _narrowed(hardware, indices), adds)


def _put(
    hardware: Hardware, target: Int64Array, values: Int64Array, indices: Indices, adds: bool
) -> None:
    if not adds:
        return _put_narrow(hardware, int32, target.words, values.words, indices, False)
    # The values are added a few bits at a time, so few that no sum can overflow a word.
    width = max(1, 31 - prod(indices[0].shape).bit_length())
    total, places = hardware.pair(target), _narrowed(hardware, indices)
    for shift in range(0, 64, width):
        sums = total.low * 0
        digits = (hardware.pair(values) >> shift).low & (1 << width) - 1
        sums.apply("index_put_", digits, places, True)
        total = total + Pair.of(sums) * total.number(1 << shift if shift < 63 else -(1 << 63))
    hardware.pair(target).assign(total)


# Those whose first operand is int64. Each takes the hardware, and then the op's arguments.
INT64_KERNELS: dict[str, Callable[..., Any]] = {
    "add": partial(_binary, operator.add),
    "amax": partial(_reduce, lambda one, other: other.where(one < other, one)),
    "argsort": _argsort,
    "bitwise_and": partial(_binary, operator.and_),
    "bitwise_or": partial(_binary, operator.or_),
    "copy_": _copy_,
    "empty": _empty,
    "eq": partial(_binary, Pair.equals),
    "expand": partial(_reshaping, "expand"),
    "floor_divide": _floor_divide,
    "fmod": partial(_binary, lambda one, other: one.divided_by(other)[1]),
    "index": _index,
    "index_put_": _put,
    "lt": partial(_binary, operator.lt),
    "matmul": partial(_binary, _matmul),
    "mul": partial(_binary, operator.mul),
    "permute": _permute,
    "pow": partial(_binary, _power),
    "select": partial(_on_words, "select"),
    "slice": partial(_on_words, "slice"),
    "sub": partial(_binary, operator.sub),
    "sum": partial(_reduce, operator.add),
    "view": partial(_reshaping, "view"),
    "where": _where,
}
# Those whose first operand has another dtype, which they take after the hardware.
MIXED_KERNELS: dict[str, Callable[..., Any]] = {
    "argsort": _argsort_narrow,
    "cast": _cast_to_int64,
    "copy_": _copy_from_int64,
    "index": _index_narrow,
    "index_put_": _put_narrow,
}
