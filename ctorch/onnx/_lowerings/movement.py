"""Making, viewing and joining. ONNX has no layouts, so a copy is the value itself."""

from __future__ import annotations

import numpy as np

from ctorch.dispatch import Shape, Spec, dtype, float16, float32, int64
from ctorch.onnx._graph import Graph, Value
from ctorch.onnx._lowerings.table import moves


@moves("clone")
@moves("contiguous")
@moves("transfer")
def _copy(graph: Graph, result: Spec, input: Value, *_: object) -> str:
    return input.name


@moves("cast")
def _cast(graph: Graph, result: Spec, input: Value, dtype: dtype) -> str:
    # OpenVINO drops a cast to float16 and back. Other casts to it stay plain, for speed on GPUs.
    is_round_trip = input.dtype is float16 and input.origin and input.origin[0] == "cast"
    if is_round_trip and dtype is not float16:
        rounded = _round_to_float16(graph, graph.cast(input, float32))
        return graph.cast(Value(rounded, input.shape, float32), dtype)
    return graph.cast(input, dtype)


def _round_to_float16(graph: Graph, input: str) -> str:
    """Round float32 values as float16 would, with its subnormal numbers and its overflow."""
    limits = np.finfo(np.float16)
    step, least_normal, largest, infinity = (
        graph.constant(each, float32)
        for each in (limits.smallest_subnormal, limits.smallest_normal, limits.max, np.inf)
    )
    normal = graph.round_significand(input, bits=limits.nmant + 1)
    subnormal = graph.op("Mul", graph.op("Round", graph.op("Div", input, step)), step)
    size = graph.op("Abs", normal)
    finite = graph.op("Where", graph.op("Less", size, least_normal), subnormal, normal)
    overflows = graph.op("Less", largest, size)
    return graph.op("Where", overflows, graph.op("Mul", input, infinity), finite)


@moves("empty")
def _empty(graph: Graph, result: Spec, *_: object) -> str:
    return graph.full(result.shape, 0, result.dtype)


@moves("full")
def _full(graph: Graph, result: Spec, shape: Shape, value: float, *_: object) -> str:
    return graph.full(shape, value, result.dtype)


@moves("arange")
def _arange(graph: Graph, result: Spec, count: int, *_: object) -> str:
    return graph.cast(Value(graph.arange(count), result.shape, int64), result.dtype)


@moves("view")
def _view(graph: Graph, result: Spec, input: Value, shape: Shape) -> str:
    return graph.reshape(input, shape)


@moves("expand")
def _expand(graph: Graph, result: Spec, input: Value, shape: Shape) -> str:
    if 0 in shape:
        return graph.full(shape, 0, input.dtype)
    return graph.expand(input.name, shape, input.dtype)


@moves("permute")
def _permute(graph: Graph, result: Spec, input: Value, dims: Shape) -> str:
    return graph.transpose(input.name, dims)


@moves("slice")
def _slice(
    graph: Graph, result: Spec, input: Value, dim: int, start: int, stop: int, step: int
) -> str:
    # Intel's NPU compiler fails on some slices that skip entries of a transposed tensor.
    if step > 1 and input.origin and input.origin[0] == "permute" and 0 not in result.shape:
        return graph.op("Gather", input, graph.arange(stop, start, step), axis=dim)
    return graph.slice(input, dim, start, stop, step)


@moves("select")
def _select(graph: Graph, result: Spec, input: Value, dim: int, index: int) -> str:
    return graph.op("Gather", input, graph.constant(index), axis=dim)


@moves("flip")
def _flip(graph: Graph, result: Spec, input: Value, dims: Shape) -> str:
    return (
        graph.flip(input.name, input.shape, dims)
        if input.ndim and 0 not in input.shape
        else input.name
    )


@moves("cat")
def _cat(graph: Graph, result: Spec, tensors: list[Value], dim: int) -> str:
    return graph.op("Concat", *tensors, axis=dim)
