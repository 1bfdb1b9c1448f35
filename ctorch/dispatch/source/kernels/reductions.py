"""Sums and extremes, as a tree of passes that each shorten one axis.

Every item folds a short piece by itself. That keeps all of a device busy, bounds the rounding
error, and gives the same bits on every run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any

from ctorch.dispatch.dtypes import accumulation_dtype, dtype
from ctorch.dispatch.expression import Expression
from ctorch.dispatch.op import OPS
from ctorch.dispatch.source import scalars
from ctorch.dispatch.source.kernels.copies import full
from ctorch.dispatch.source.loops import Counter, Loop, Operand
from ctorch.dispatch.source.memory import Layout, SourceArray
from ctorch.dispatch.source.runtime import PLANS_KEPT, Runtime
from ctorch.dispatch.spec import Axis, Shape, memory_order, merge_axes

_LONGEST_PIECE = 256


class Reduction:
    """The passes that reduce an expression over `dims` of `shape`, into the contiguous `result`.

    `name` is "sum", "amax" or "amin". The expression's first inputs have the given layouts, which
    broadcast to `shape`, and the rest are numbers.
    """

    def __init__(
        self,
        runtime: Runtime,
        name: str,
        expression: Expression,
        layouts: Sequence[Layout],
        shape: Shape,
        dims: Shape,
        result: Layout,
    ) -> None:
        self._runtime, self._result = runtime, result
        self._passes: list[tuple[Loop, Layout]] = []
        while 0 not in shape:
            kept, reduced = _axes(layouts, shape, dims)
            folded = max(reduced, key=lambda axis: axis.size)
            reduced.remove(folded)
            pieces = -(-folded.size // _LONGEST_PIECE)
            shape = (*[axis.size for axis in (*kept, *reduced)], pieces)
            dims = tuple(range(len(kept), len(shape)))
            is_last = prod(shape[len(kept) :]) == 1
            element = result.dtype if is_last else accumulation_dtype(result.dtype)
            totals = Layout.dense(shape, element)
            loop = _pass(runtime, name, expression, layouts, [*kept, *reduced], folded, totals)
            self._passes.append((loop, result if is_last else totals))
            if is_last:
                break
            expression, layouts = _identity(element), [totals]

    def __call__(self, arrays: Sequence[SourceArray], numbers: Sequence[float] = ()) -> SourceArray:
        if not self._passes:
            return full(self._runtime, self._result.shape, 0, self._result.dtype)
        for loop, layout in self._passes:
            totals = self._runtime.empty(layout)
            loop(*arrays, totals, numbers=numbers)
            arrays, numbers = [totals], ()
        return arrays[0]


def _identity(element: dtype) -> Expression:
    return Expression((element,), (), (0,))


def _axes(layouts: Sequence[Layout], shape: Shape, dims: Shape) -> tuple[list[Axis], list[Axis]]:
    """The axes that stay, in the result's order, and at least one that is reduced."""
    strides = [each.broadcast_strides(shape) for each in layouts]
    axes = [Axis(size, tuple(each[dim] for each in strides)) for dim, size in enumerate(shape)]
    kept = merge_axes(axis for dim, axis in enumerate(axes) if dim not in dims)
    reduced = merge_axes(axes[dim] for dim in _as_stored(axes) if dim in dims)
    return kept, reduced or [Axis(1, (0,) * len(layouts))]


def _as_stored(axes: Sequence[Axis]) -> Shape:
    """The axes from the outermost in the operands' memory."""
    return memory_order(
        tuple(each.size for each in axes), tuple(sum(each.strides) for each in axes)
    )


def _pass(
    runtime: Runtime,
    name: str,
    expression: Expression,
    layouts: Sequence[Layout],
    others: Sequence[Axis],
    folded: Axis,
    totals: Layout,
) -> Loop:
    pieces = totals.shape[-1]
    length = -(-folded.size // pieces)
    # On a GPU, neighbouring items should read neighbouring elements, so the pieces interleave.
    spacing, gap = (1, pieces) if runtime.dialect.run_length == 1 else (length, 1)
    operands: dict[str, Operand] = {
        "first": Counter((*[0] * len(others), spacing)),
        "gap": gap,
        "reach": length * gap,
        "size": folded.size,
    }
    inputs = []
    for place, element in enumerate(expression.inputs):
        operand = f"input{place}"
        if place < len(layouts):
            strides = (*[axis.strides[place] for axis in others], 0)
            operands[operand] = layouts[place].walked(totals.shape, strides)
            operands[f"stride{place}"] = folded.strides[place]
            inputs.append(scalars.loaded(f"{operand}[at * stride{place}]", element))
        else:
            operands[operand] = element
            inputs.append(operand)
    operands["result"] = totals
    body = f"""
        const Index stop = size - first < reach ? size : first + reach;
        {scalars.computed_type(totals.dtype)} total = {scalars.literal(0, totals.dtype)};
        for (Index at = first; at < stop; at += gap) {{
            {scalars.statements(expression, inputs)}
            total = {_combined(name, totals.dtype)};
        }}
        *result = {scalars.stored("total", totals.dtype)};"""
    order = _as_stored([*others, Axis(pieces, tuple(spacing * each for each in folded.strides))])
    return Loop(runtime, name, body, totals.shape, operands, order=order, cost=length)


def _combined(name: str, element: dtype) -> str:
    if name == "sum":
        return scalars.applied("add", element, "total", "value")
    pair = ("total", "value") if name == "amax" else ("value", "total")
    is_nan = " || value != value" if element.is_floating_point else ""
    return f"at == first || {scalars.applied('lt', element, *pair)}{is_nan} ? value : total"


@lru_cache(PLANS_KEPT)
def _plan(runtime: Runtime, name: str, input: Layout, dims: Shape, keepdim: bool) -> Reduction:
    result = Layout(*OPS[name].rule(input.spec, dims, keepdim))
    return Reduction(runtime, name, _identity(input.dtype), [input], input.shape, dims, result)


def _reduce(
    name: str, runtime: Runtime, input: SourceArray, dims: Shape, keepdim: bool
) -> SourceArray:
    return _plan(runtime, name, input.layout, dims, keepdim)([input])


FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: partial(_reduce, name) for name in ("sum", "amax", "amin")
}
