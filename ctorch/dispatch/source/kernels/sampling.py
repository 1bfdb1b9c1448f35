"""Random bits and uniform numbers, equal to those of every other device."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from math import prod
from typing import Any

from ctorch.dispatch.dtypes import bfloat16, dtype, float16, float32, float64, int64
from ctorch.dispatch.source.loops import Counter, Loop, Operand
from ctorch.dispatch.source.memory import Layout, SourceArray
from ctorch.dispatch.source.runtime import PLANS_KEPT, Runtime
from ctorch.dispatch.source.scalars import stored
from ctorch.dispatch.spec import Shape

_BLOCK_COST = 64
_HALF_WORD = "(j & 1 ? long_high(bits.words[j / 2]) : long_low(bits.words[j / 2]))"
# The element `j` of a block. A fraction takes as many of the top bits as its dtype holds.
_ELEMENTS = {
    int64: "bits.words[j]",
    float64: "long_high(bits.words[j]) * 0x1p-32 + (long_low(bits.words[j]) >> 11) * 0x1p-53",
    **{
        element: f"(float)({_HALF_WORD} >> {32 - digits}) * 0x1p-{digits}f"
        for element, digits in ((float32, 24), (float16, 11), (bfloat16, 8))
    },
}


@lru_cache(PLANS_KEPT)
def _drawing(runtime: Runtime, key: Layout, counter: Layout, count: int, element: dtype) -> Loop:
    per_block = 4 if element.itemsize == 8 else 8
    shape = (-(-count // per_block),)
    body = f"""
        const Philox bits = philox(key[0], key[key_stride], block, *counter);
        for (int j = 0; j < {per_block} && block * {per_block} + j < count; ++j)
            result[j] = {stored(_ELEMENTS[element], element)};"""
    operands: dict[str, Operand] = {
        "key": key.walked((), ()),
        "counter": counter.walked((), ()),
        "result": Layout(shape, element, (per_block,)),
        "block": Counter((1,)),
        "key_stride": key.strides[0],
        "count": count,
    }
    return Loop(runtime, "draw", body, shape, operands, cost=_BLOCK_COST)


def _draw(
    runtime: Runtime, key: SourceArray, counter: SourceArray, shape: Shape, element: dtype = int64
) -> SourceArray:
    result = runtime.empty(Layout.dense(shape, element))
    _drawing(runtime, key.layout, counter.layout, prod(shape), element)(key, counter, result)
    return result


FUNCTIONS: dict[str, Callable[..., Any]] = {"random_bits": _draw, "uniform": _draw}
