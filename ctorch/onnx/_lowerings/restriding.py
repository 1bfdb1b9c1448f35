"""Reading and writing through `restride`, as a gather and a scatter along one dimension."""

from __future__ import annotations

from math import prod

from ctorch.dispatch import Shape, Spec, int64
from ctorch.dispatch.spec import dense_strides, inverse_permutation
from ctorch.frontend.ops.shape.strided import Steps, strides_of, unit_steps
from ctorch.onnx._graph import Graph, Value
from ctorch.onnx._lowerings.table import moves


class Restriding:
    """The input with the dimensions that pass through unchanged first, and the rest flattened.

    So the positions span only the rest, and do not depend on an open batch size.
    """

    def __init__(self, graph: Graph, input: Value, shape: Shape, steps: Steps) -> None:
        self._graph = graph
        kept = {
            dim: steps.index(unit)
            for dim, unit in enumerate(unit_steps(input.ndim))
            if [step for step in steps if step[dim]] == [unit]
        }
        sources = [dim for dim in range(input.ndim) if dim not in kept]
        results = [dim for dim in range(len(shape)) if dim not in kept.values()]
        self._input_order, self._result_order = (*kept, *sources), (*kept.values(), *results)
        self._arranged = tuple(input.shape[dim] for dim in self._input_order)
        self._batch, rest = self._arranged[: len(kept)], self._arranged[len(kept) :]
        self._count = prod(shape[dim] for dim in results)
        arranged = graph.transpose(input.name, self._input_order)
        self._flat = graph.reshape(arranged, (*self._batch, prod(rest)))

        moving = tuple(tuple(steps[dim][each] for each in sources) for dim in results)
        self._positions = graph.constant(0)
        for axis, stride in enumerate(strides_of(moving, dense_strides(rest))):
            along = graph.op("Mul", graph.arange(shape[results[axis]]), graph.constant(stride))
            self._positions = graph.op("Add", graph.unsqueeze(self._positions, axis), along)

    def read(self) -> str:
        """The view's values."""
        picked = self._graph.op("Gather", self._flat, self._positions, axis=len(self._batch))
        return self._graph.transpose(picked, inverse_permutation(self._result_order))

    def written(self, values: str) -> str:
        """The input, with `values` in the view."""
        graph, shape = self._graph, (*self._batch, self._count)
        updates = graph.reshape(graph.transpose(values, self._result_order), shape)
        positions = graph.expand(graph.reshape(self._positions, (-1,)), shape, int64)
        flat = graph.op("ScatterElements", self._flat, positions, updates, axis=len(self._batch))
        arranged = graph.reshape(flat, self._arranged)
        return graph.transpose(arranged, inverse_permutation(self._input_order))


@moves("restride")
def _restride(graph: Graph, result: Spec, input: Value, shape: Shape, steps: Steps) -> str:
    if 0 in shape:
        return graph.full(shape, 0, input.dtype)
    return Restriding(graph, input, shape, steps).read()
