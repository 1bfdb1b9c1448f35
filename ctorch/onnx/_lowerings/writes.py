"""Writes in place, as the value that the written tensor has afterwards."""

from __future__ import annotations

from typing import Any

from ctorch.dispatch import OPS, Spec, int64
from ctorch.dispatch.spec import inverse_permutation
from ctorch.frontend.ops.shape.views import replaced
from ctorch.onnx._graph import Graph, Value
from ctorch.onnx._lowerings.restriding import Restriding
from ctorch.onnx._lowerings.table import LOWERINGS, moves

LOWERINGS["index_put_"] = LOWERINGS["index_put"]


@moves("write")
def _write(graph: Graph, result: Spec, target: Value, source: Value, steps: Any) -> str:
    """`target`, with `source` in the view of it that `steps` lead to."""
    if not steps:
        is_scattered = source.origin is not None and source.origin[0] == "index_put_"
        if is_scattered and source.shape == target.shape:  # so that transposes around it cancel
            return graph.cast(source, target.dtype)
        return graph.expand(graph.cast(source, target.dtype), target.shape, target.dtype)
    (name, attributes), *rest = steps
    spec = OPS[name].infer(Spec.dense(target.shape, target.dtype), *attributes)
    view = Value(LOWERINGS[name](graph, spec, target, *attributes), spec.shape, target.dtype)
    graph.shapes[view.name] = view.shape
    written = _write(graph, spec, view, source, rest)
    if name == "permute":
        return graph.transpose(written, inverse_permutation(attributes[0]))
    if name == "select":
        dim, index = attributes
        return _spliced(graph, target, graph.unsqueeze(written, dim), dim, index, index + 1)
    if name not in ("slice", "restride"):
        return graph.reshape(written, target.shape)
    if 0 in view.shape:
        return target.name
    if name == "restride":
        return Restriding(graph, target, *attributes).written(written)
    dim, start, stop, step = attributes
    if step == 1:
        return _spliced(graph, target, written, dim, start, stop)
    along = graph.reshape(graph.arange(stop, start, step), (-1,) + (1,) * (view.ndim - dim - 1))
    positions = graph.expand(along, view.shape, int64)
    return graph.op("ScatterElements", target, positions, written, axis=dim)


def _spliced(graph: Graph, target: Value, part: str, dim: int, start: int, stop: int) -> str:
    """Pieces that turn out to be empty at every size are dropped later, by their `shapes`."""
    pieces = []
    for first, last in (0, start), (stop, target.shape[dim]):
        pieces.append(graph.slice(target, dim, first, last))
        graph.shapes[pieces[-1]] = replaced(target.shape, dim, last - first)
    return graph.op("Concat", pieces[0], part, pieces[1], axis=dim)
