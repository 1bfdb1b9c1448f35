"""Reductions, scans and sorting."""

from __future__ import annotations

from ctorch.dispatch import Shape, Spec
from ctorch.onnx._graph import Graph, Value
from ctorch.onnx._lowerings.table import Lowering, computes


def _reduction(op_type: str) -> Lowering:
    return lambda graph, result, input, dims, keepdim: graph.reduce(op_type, input, dims, keepdim)


computes("sum")(_reduction("ReduceSum"))
computes("mean")(_reduction("ReduceMean"))
computes("amax")(_reduction("ReduceMax"))
computes("amin")(_reduction("ReduceMin"))


@computes("any")
def _any(graph: Graph, result: Spec, input: Value, dims: Shape, keepdim: bool) -> str:
    return graph.reduce("ReduceMax" if 0 not in input.shape else "ReduceSum", input, dims, keepdim)


@computes("prod")
def _prod(graph: Graph, result: Spec, input: Value, dim: int) -> str:
    return graph.reduce("ReduceProd", input, (dim,), False)


@computes("cumsum")
def _cumsum(graph: Graph, result: Spec, input: Value, dim: int) -> str:
    return graph.op("CumSum", input, graph.constant(dim))


@computes("argmax")
def _argmax(graph: Graph, result: Spec, input: Value, dim: int, keepdim: bool) -> str:
    return graph.op("ArgMax", input, axis=dim, keepdims=int(keepdim))


@computes("top_indices")
def _top_indices(graph: Graph, result: Spec, input: Value, k: int, dim: int, largest: bool) -> str:
    if 0 in result.shape:
        return graph.full(result.shape, 0, result.dtype)
    return graph.op_giving(2, "TopK", input, graph.constant([k]), axis=dim, largest=int(largest))[1]


@computes("argsort")
def _argsort(graph: Graph, result: Spec, input: Value, dim: int) -> str:
    return _top_indices(graph, result, input, input.shape[dim], dim, False)


@computes("softmax")
def _softmax(graph: Graph, result: Spec, input: Value, dim: int) -> str:
    return graph.op("Softmax", input, axis=dim) if input.ndim else NotImplemented


@computes("log_softmax")
def _log_softmax(graph: Graph, result: Spec, input: Value, dim: int) -> str:
    return graph.op("LogSoftmax", input, axis=dim) if input.ndim else NotImplemented
