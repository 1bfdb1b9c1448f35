"""A stable merge sort, in which every element finds its own place in the merged run."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ctorch.dispatch.dtypes import int64
from ctorch.dispatch.source.loops import Counter, Loop, Operand
from ctorch.dispatch.source.memory import Layout, SourceArray
from ctorch.dispatch.source.runtime import PLANS_KEPT, Runtime
from ctorch.dispatch.source.scalars import applied, computed_type, loaded

_SEARCH_COST = 16


@lru_cache(PLANS_KEPT)
def _merging(runtime: Runtime, input: Layout, dim: int, width: int) -> Loop:
    """The pass that takes the order of sorted runs of `width` to that of runs twice as long."""
    element, order = input.dtype, Layout.dense(input.shape, int64)

    def row_of(layout: Layout) -> Layout:
        return layout.walked(layout.shape, (*layout.strides[:dim], 0, *layout.strides[dim + 1 :]))

    def origin(place: str) -> str:
        return f"(width == 1 ? {place} : long_to_index(before[{place} * order_stride]))"

    def key(name: str, place: str) -> str:
        value = loaded(f"keys[{origin(place)} * key_stride]", element)
        return f"const {computed_type(element)} {name} = {value};"

    def precedes(a: str, b: str) -> str:
        nan_is_last = f" || ({a} == {a} && {b} != {b})" if element.is_floating_point else ""
        return f"({applied('lt', element, a, b)}{nan_is_last})"

    body = f"""
        const Index run = place / width, start = (run ^ 1) * width;
        {key("own", "place")}
        Index low = start, high = size - start < width ? size : start + width;
        while (low < high) {{
            const Index middle = low + (high - low) / 2;
            {key("other", "middle")}
            if (run & 1 ? !{precedes("own", "other")} : {precedes("other", "own")})
                low = middle + 1;
            else
                high = middle;
        }}
        const Index merged = place - (run & 1) * width + (low - start);
        after[merged * order_stride] = long_from_index({origin("place")});"""
    operands: dict[str, Operand] = {
        "keys": row_of(input),
        "before": row_of(order),
        "after": row_of(order),
        "place": Counter(tuple(int(each == dim) for each in range(len(input.shape)))),
        "size": input.shape[dim],
        "width": width,
        "key_stride": input.strides[dim],
        "order_stride": order.strides[dim],
    }
    return Loop(runtime, "merge", body, input.shape, operands, cost=_SEARCH_COST)


def argsort(runtime: Runtime, input: SourceArray, dim: int) -> SourceArray:
    order, spare = (runtime.empty(Layout.dense(input.shape, int64)) for _ in range(2))
    for level in range(max((input.shape[dim] - 1).bit_length(), 1)):
        _merging(runtime, input.layout, dim, 1 << level)(input, order, spare)
        order, spare = spare, order
    return order


FUNCTIONS: dict[str, Callable[..., Any]] = {"argsort": argsort}
