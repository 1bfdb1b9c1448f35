"""Reads and writes at integer indices.

The indices first become checked offsets, and the host waits for the verdict. So an index out of
range raises from its own call, before anything is written.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

from ctorch.dispatch import preferences
from ctorch.dispatch.dtypes import float32, int32, int64
from ctorch.dispatch.source.kernels.copies import clone, contiguous, copied
from ctorch.dispatch.source.loops import Loop, Operand
from ctorch.dispatch.source.memory import Layout, SourceArray
from ctorch.dispatch.source.runtime import FAULT, PLANS_KEPT, Runtime
from ctorch.dispatch.source.scalars import applied, converted, loaded, stored
from ctorch.dispatch.spec import Shape


@lru_cache(PLANS_KEPT)
def _locating(runtime: Runtime, index: Layout, offsets: Layout, array: Layout, dim: int) -> Loop:
    body = f"""
        const Long given = {converted(loaded("*index", index.dtype), index.dtype, int64)};
        const Index place = long_to_index(given);
        if (long_lt(given, long_from_index(-size)) || !long_lt(given, long_from_index(size)))
            *fault = 1;
        else
            *offset = (dim ? *offset : 0) + (place < 0 ? place + size : place) * stride;"""
    operands: dict[str, Operand] = {"index": index, "offset": offsets, "fault": FAULT}
    operands |= {"dim": dim, "size": array.shape[dim], "stride": array.strides[dim]}
    return Loop(runtime, "locate", body, offsets.shape, operands)


def _offsets(runtime: Runtime, array: SourceArray, indices: list[SourceArray]) -> SourceArray:
    """How far from the array's first element each chosen row starts."""
    offsets = runtime.empty(Layout.dense(indices[0].shape, runtime.dialect.index_dtype))
    flag = runtime.take_flag()
    for dim, index in enumerate(indices):
        _locating(runtime, index.layout, offsets.layout, array.layout, dim)(index, offsets, flag)
    if runtime.is_raised(flag):
        for index, size in zip(indices, array.shape, strict=False):
            values = runtime.download(contiguous(runtime, index))
            for wrong in values[(values < -size) | (values >= size)][:1]:
                raise IndexError(f"index {wrong} is out of bounds for a dimension of size {size}")
    return offsets


def _rows(array: Layout, offsets: Layout, indexed: int) -> tuple[Shape, dict[str, Operand]]:
    """The shape of the chosen rows, and the operands with which `array[*offset]` walks them."""
    row, steps = array.shape[indexed:], array.strides[indexed:]
    return offsets.shape + row, {
        "array": array.walked(row, steps),
        "offset": offsets.walked(offsets.shape + row, offsets.strides + (0,) * len(row)),
    }


@lru_cache(PLANS_KEPT)
def _reading(runtime: Runtime, input: Layout, offsets: Layout, indexed: int) -> Loop:
    shape, operands = _rows(input.bits, offsets, indexed)
    operands["result"] = Layout.dense(shape, input.dtype).bits
    return Loop(runtime, "index", "*result = array[*offset];", shape, operands)


def index(runtime: Runtime, input: SourceArray, indices: list[SourceArray]) -> SourceArray:
    offsets = _offsets(runtime, input, indices)
    result = runtime.empty(Layout.dense(offsets.shape + input.shape[len(indices) :], input.dtype))
    _reading(runtime, input.layout, offsets.layout, len(indices))(input, offsets, result)
    return result


@lru_cache(PLANS_KEPT)
def _writing_at_once(
    runtime: Runtime, target: Layout, offsets: Layout, indexed: int, values: Layout, adds: bool
) -> Loop:
    shape, operands = _rows(target.bits, offsets, indexed)
    if not adds:
        operands["values"] = values.bits
        return Loop(runtime, "put", "array[*offset] = *values;", shape, operands)
    total = "int_add(expected, *values)"
    if target.dtype is float32:
        total = "(int)float_to_bits(float_from_bits(expected) + *values)"
    body = f"""
        int found = array[*offset], expected;
        do {{
            expected = found;
            found = {runtime.dialect.compare_and_swap}(array + *offset, expected, {total});
        }} while (found != expected);"""
    return Loop(runtime, "add_atomically", body, shape, {**operands, "values": values})


@lru_cache(PLANS_KEPT)
def _writing_in_order(
    runtime: Runtime, target: Layout, offsets: Layout, indexed: int, adds: bool
) -> Loop:
    """Each item goes through all the indices for one column, so no two write the same element."""
    row, element = target.shape[indexed:], target.dtype
    old, value = "array[offsets[at]]", "values[at * columns]"
    if adds:
        value = stored(
            applied("add", element, loaded(old, element), loaded(value, element)), element
        )
    operands: dict[str, Operand] = {
        "array": target.walked(row, target.strides[indexed:]),
        "offsets": offsets.walked((), ()),
        "values": Layout.dense(row, element),
        "rows": prod(offsets.shape),
        "columns": prod(row),
    }
    body = f"for (Index at = 0; at < rows; ++at) {old} = {value};"
    return Loop(runtime, "put_in_order", body, row, operands, cost=prod(offsets.shape))


def index_put_(
    runtime: Runtime,
    target: SourceArray,
    values: SourceArray,
    indices: list[SourceArray],
    accumulate: bool,
) -> None:
    offsets = _offsets(runtime, target, indices)
    where = (runtime, target.layout, offsets.layout, len(indices))
    has_atomics = runtime.dialect.compare_and_swap and target.dtype in (float32, int32)
    if preferences.current.wants_repeatable or (accumulate and not has_atomics):
        shape = offsets.shape + target.shape[len(indices) :]
        values = copied(runtime, values, Layout.dense(shape, target.dtype))
        _writing_in_order(*where, accumulate)(target, offsets, values)
    else:
        values = clone(runtime, values) if target.overlaps(values) else values
        _writing_at_once(*where, values.layout, accumulate)(target, offsets, values)


FUNCTIONS: dict[str, Callable[..., Any]] = {"index": index, "index_put_": index_put_}
