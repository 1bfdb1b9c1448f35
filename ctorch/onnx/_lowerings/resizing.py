"""Resizing, as `Resize` wherever that picks and blends the very same pixels."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ctorch.dispatch import Shape, Spec, float32, int64
from ctorch.frontend.ops.nn.resizing import PICKING_OFFSETS
from ctorch.onnx._graph import Graph, Value
from ctorch.onnx._lowerings.table import computes


@computes("resize", in_float16=False)
def _resize(
    graph: Graph,
    result: Spec,
    input: Value,
    sizes: Shape,
    factors: Sequence[float | None],
    mode: str,
    align_corners: bool,
) -> str:
    # ONNX takes its factors in float32, and a rounded one could give another size.
    exact = [each for each in factors if each and float(np.float32(each)) == each]
    scales = graph.constant([1, 1, *exact], float32) if len(exact) == len(factors) else None
    if mode in PICKING_OFFSETS:
        if scales and input.dtype is float32 and all(each % 1 == 0 for each in exact):
            placing = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            return graph.op("Resize", input, None, scales, mode="nearest", **placing)
        output = input.name
        for dim, (count, factor) in enumerate(zip(sizes, factors, strict=True), 2):
            positions = _picked(graph, input.shape[dim], count, factor, PICKING_OFFSETS[mode])
            output = graph.op("Gather", output, positions, axis=dim)
        return output

    settings = {
        "mode": "cubic" if mode == "bicubic" else "linear",
        "coordinate_transformation_mode": "align_corners" if align_corners else "half_pixel",
    }
    if input.dtype is not float32 or 0 in input.shape:
        return NotImplemented
    if align_corners or not any(factors):
        return graph.op("Resize", input, None, None, graph.constant(result.shape), **settings)
    # A dimension that keeps its size is copied, whatever its factor.
    dims = zip(input.shape[2:], sizes, factors, strict=True)
    if scales is None or any(1 < old == new and factor != 1 for old, new, factor in dims):
        return NotImplemented
    return graph.op("Resize", input, None, scales, **settings)


def _picked(graph: Graph, length: int, count: int, factor: float | None, offset: float) -> str:
    """The source of each of `count` pixels, rounded at every step as the op rounds it."""
    # The op repeats pixels by a whole factor exactly, and so does a look at their centres.
    within, centre = (graph.constant(each, float32) for each in (offset, 0.5))
    if factor is None:
        step = graph.op("Div", graph.constant(length, float32), graph.constant(count, float32))
        rest = graph.op("Mod", graph.constant(count), graph.constant(length))
        within = graph.op("Where", graph.op("Equal", rest, graph.constant(0)), centre, within)
    else:
        step, within = graph.constant(1 / factor, float32), within if factor % 1 else centre
    pixels = graph.cast(graph.arange(count), float32)
    places = graph.op("Mul", graph.op("Add", pixels, within), step)
    return graph.op("Min", graph.cast(graph.op("Floor", places), int64), graph.constant(length - 1))
