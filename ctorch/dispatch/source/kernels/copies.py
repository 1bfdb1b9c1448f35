"""Allocation, views, fills and copies."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from ctorch.dispatch.devices import device
from ctorch.dispatch.dtypes import dtype, int64
from ctorch.dispatch.op import OPS
from ctorch.dispatch.source.loops import Counter, Loop, Operand
from ctorch.dispatch.source.memory import Layout, SourceArray
from ctorch.dispatch.source.runtime import PLANS_KEPT, Runtime
from ctorch.dispatch.source.scalars import converted, loaded, stored
from ctorch.dispatch.spec import Shape


@lru_cache(PLANS_KEPT)
def _viewed(name: str, layout: Layout, attributes: tuple[Any, ...]) -> Layout:
    shape, element, strides = OPS[name].rule(layout.spec, *attributes)
    offset = layout.offset
    if name in ("slice", "select") and 0 not in shape:
        dim, start = attributes[:2]
        offset += start % layout.shape[dim] * layout.strides[dim]
    return Layout(tuple(shape), element, strides, offset)


def _view(name: str, runtime: Runtime, input: SourceArray, *attributes: Any) -> SourceArray:
    return SourceArray(input.block, _viewed(name, input.layout, attributes))


@lru_cache(PLANS_KEPT)
def _copying(runtime: Runtime, source: Layout, target: Layout) -> Loop:
    if source.dtype is target.dtype:
        source, target, value = source.bits, target.bits, "*source"
    else:
        value = converted(loaded("*source", source.dtype), source.dtype, target.dtype)
        value = stored(value, target.dtype)
    operands: dict[str, Operand] = {"source": source, "target": target}
    return Loop(runtime, "copy", f"*target = {value};", target.shape, operands, order=target.order)


def copied(runtime: Runtime, source: SourceArray, layout: Layout) -> SourceArray:
    """A new array of the given layout, which `source` is broadcast and converted to."""
    result = runtime.empty(layout)
    _copying(runtime, source.layout, layout)(source, result)
    return result


def cast(runtime: Runtime, input: SourceArray, element: dtype) -> SourceArray:
    return copied(runtime, input, Layout.dense(input.shape, element, input.layout.order))


def clone(runtime: Runtime, input: SourceArray) -> SourceArray:
    return cast(runtime, input, input.dtype)


def contiguous(runtime: Runtime, input: SourceArray) -> SourceArray:
    return copied(runtime, input, Layout.dense(input.shape, input.dtype))


def apart_from(runtime: Runtime, target: SourceArray, source: SourceArray) -> SourceArray:
    """`source`, or a copy of it if writing to `target` might change an element before its turn."""
    is_at_risk = target.overlaps(source) and target.layout != source.layout
    return clone(runtime, source) if is_at_risk else source


def copy_(runtime: Runtime, target: SourceArray, source: SourceArray) -> None:
    source = apart_from(runtime, target, source)
    _copying(runtime, source.layout, target.layout)(source, target)


def empty(runtime: Runtime, shape: Shape, element: dtype, _: device) -> SourceArray:
    return runtime.empty(Layout.dense(shape, element))


@lru_cache(PLANS_KEPT)
def _filling(runtime: Runtime, result: Layout) -> Loop:
    body = f"*result = {stored('value', result.dtype)};"
    return Loop(runtime, "full", body, result.shape, {"value": result.dtype, "result": result})


def full(
    runtime: Runtime, shape: Shape, value: float, element: dtype, _: device | None = None
) -> SourceArray:
    result = runtime.empty(Layout.dense(shape, element))
    _filling(runtime, result.layout)(result, numbers=[value])
    return result


@lru_cache(PLANS_KEPT)
def _counting(runtime: Runtime, result: Layout) -> Loop:
    value = stored(converted("long_from_index(place)", int64, result.dtype), result.dtype)
    operands: dict[str, Operand] = {"place": Counter((1,)), "result": result}
    return Loop(runtime, "arange", f"*result = {value};", result.shape, operands)


def arange(runtime: Runtime, count: int, element: dtype, _: device) -> SourceArray:
    result = runtime.empty(Layout.dense((count,), element))
    _counting(runtime, result.layout)(result)
    return result


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: partial(_view, name) for name in ("permute", "slice", "select", "expand", "view")},
    **{each.__name__: each for each in (cast, clone, contiguous, copy_, empty, full, arange)},
}
