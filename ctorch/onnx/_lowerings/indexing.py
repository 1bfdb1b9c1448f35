"""Reading and writing at indices, and decoding quantised weights."""

from __future__ import annotations

from math import prod

from ctorch.dispatch import Shape, Spec, bfloat16, float32, int64, uint8
from ctorch.dispatch.spec import inverse_permutation
from ctorch.frontend.ops.shape.views import replaced
from ctorch.onnx._graph import INT4_PAIR, Graph, Value
from ctorch.onnx._lowerings.table import computes, moves


@moves("embedding")
def _embedding(graph: Graph, result: Spec, weight: Value, indices: Value, _: int) -> str:
    return _index_select(graph, result, weight, indices, 0)


@moves("index_select")
def _index_select(graph: Graph, result: Spec, input: Value, index: Value, dim: int) -> str:
    if 0 in index.shape:  # on which OpenVINO's Gather kills the process
        return graph.full(result.shape, 0, result.dtype)
    return graph.op("Gather", input, graph.from_the_front(index, input.shape[dim]), axis=dim)


@moves("gather")
def _gather(graph: Graph, result: Spec, input: Value, index: Value, dim: int) -> str:
    if 0 in index.shape:  # on which OpenVINO's compiler kills the process
        return graph.full(result.shape, 0, result.dtype)
    if replaced(index.shape, dim, 0) != replaced(input.shape, dim, 0):
        return NotImplemented  # OpenVINO does not allow a smaller index
    positions = graph.from_the_front(index, input.shape[dim])
    return graph.op("GatherElements", input, positions, axis=dim)


def _coordinates(graph: Graph, indices: list[Value]) -> str:
    if len(indices) == 1:
        return graph.unsqueeze(indices[0], indices[0].ndim)
    return graph.op("Concat", *(_column(graph, each) for each in indices), axis=-1)


def _column(graph: Graph, index: Value) -> str:
    """`index[..., None]`, by the same nodes whether or not its sizes made it need broadcasting."""
    source = index.origin[1][0] if index.origin and index.origin[0] == "expand" else index
    shape = (1,) * (index.ndim - source.ndim) + source.shape
    while source.origin and source.origin[0] == "view":
        source = source.origin[1][0]
    return graph.expand(graph.reshape(source, (*shape, 1)), (*index.shape, 1), index.dtype)


def _picked(graph: Graph, input: str, indices: list[Value]) -> str:
    if len(indices) == 1:
        return graph.op("Gather", input, indices[0], axis=0)
    return graph.op("GatherND", input, _coordinates(graph, indices))


@moves("index")
def _index(graph: Graph, result: Spec, input: Value, indices: list[Value]) -> str:
    if 0 in indices[0].shape:
        return graph.full(result.shape, 0, result.dtype)
    return _picked(graph, input.name, indices)


@computes("index_put", in_float16=False)
def _index_put(
    graph: Graph, result: Spec, input: Value, values: Value, indices: list[Value], accumulate: bool
) -> str:
    leading, entry = input.shape[: len(indices)], input.shape[len(indices) :]
    if 0 in indices[0].shape + entry:
        return input.name
    updates = graph.expand(values.name, indices[0].shape + entry, values.dtype)
    if not accumulate:
        if len(indices) == 1 and input.origin and input.origin[0] == "permute":
            base, dims = input.origin[1]
            return _put_in_unpermuted(graph, base, dims, indices[0], updates)
        return graph.op("ScatterND", input, _coordinates(graph, indices), updates)
    # A ScatterND that adds loses updates on ONNX Runtime's threads, and Intel's NPU has none.
    rows, count, width = prod(leading), prod(indices[0].shape), prod(entry)
    positions = indices[0].name
    if len(indices) > 1:  # looked up, so that each index still has its own range
        positions = _picked(graph, graph.reshape(graph.arange(rows), leading), indices)
    totals = graph.op(
        "ScatterElements",
        graph.reshape(input, (rows, width)),
        graph.expand(graph.reshape(positions, (count, 1)), (count, width), int64),
        graph.reshape(updates, (count, width)),
        axis=0,
        reduction="add",
    )
    return graph.reshape(totals, input.shape)


def _put_in_unpermuted(graph: Graph, base: Value, dims: Shape, index: Value, updates: str) -> str:
    """Write at `index` of `base.permute(dims)`. Transposing a whole KV cache and back is slow."""
    dim, count = dims[0], prod(index.shape)
    grid = (*base.shape[:dim], count)
    lines = [*map(graph.arange, grid[:-1]), index.name]
    columns = [
        graph.expand(graph.reshape(line, (size,) + (1,) * (dim + 1 - at)), (*grid, 1), int64)
        for at, (line, size) in enumerate(zip(lines, grid, strict=True))
    ]
    entries = graph.reshape(updates, (count, *(base.shape[each] for each in dims[1:])))
    entries = graph.transpose(entries, inverse_permutation(dims))
    written = graph.op("ScatterND", base, graph.op("Concat", *columns, axis=-1), entries)
    return graph.transpose(written, dims)


@computes("scatter_add", in_float16=False)
def _scatter_add(
    graph: Graph, result: Spec, input: Value, index: Value, src: Value, dim: int
) -> str:
    if 0 in index.shape:
        return input.name
    positions = graph.from_the_front(index, input.shape[dim])
    return graph.op("ScatterElements", input, positions, src, axis=dim, reduction="add")


@moves("dequantize")
def _dequantize(graph: Graph, result: Spec, codes: Value, scales: Value, rows: Value | None) -> str:
    """OpenVINO keeps a weight compressed if it finds these nodes, in this order."""
    stored = codes.name
    if codes.dtype is uint8:
        if stored not in graph.constants:
            return NotImplemented
        stored = f"{codes.name}:int4"
        graph.constants[stored] = graph.constants[codes.name].view(INT4_PAIR)
    # ONNX Runtime cannot multiply in bfloat16.
    wide = float32 if scales.dtype is bfloat16 else scales.dtype
    steps = graph.unsqueeze(graph.cast(scales, wide), 2)
    shape = scales.shape[0], result.shape[-1]
    values = graph.reshape(graph.op("Mul", graph.cast(stored, wide), steps), shape)
    if rows is not None:
        picked = result._replace(dtype=wide)
        values = _index_select(graph, picked, Value(values, shape, wide), rows, 0)
    return graph.cast(Value(values, result.shape, wide), result.dtype)
