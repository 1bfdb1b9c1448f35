"""Making the example's graph compute the numbers that change with the open sizes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from ctorch.dispatch import HostArray, dtype_from_numpy, int64
from ctorch.onnx._graph import Graph, Node, Value
from ctorch.onnx._open_sizes.formulas import Formula, Undecided, explain
from ctorch.onnx._open_sizes.matching import Mismatch, common_node, is_same
from ctorch.onnx._open_sizes.probing import Axis, Probes
from ctorch.onnx._open_sizes.solving import Sizes

# For each open dimension of each input: the least size, the largest or None, and the label.
Bounds: TypeAlias = dict[str, dict[int, tuple[int, int | None, str]]]

_TO_THE_END = 2**63 - 1
_NEIGHBOURHOODS = (4, 16, 64, 256)


class General(NamedTuple):
    """A graph for every size within the bounds of `axes`.

    Each dimension of an output is a size, an axis's label, or else None.
    """

    graph: Graph
    axes: list[Axis]
    output_shapes: list[list[int | str | None]]


def generalise(lowered: Callable[[Sizes], Graph], axes: Sequence[Axis]) -> General:
    """Raises ExportError unless one graph does what `lowered` gives at all sizes that are tried."""
    probes = Probes(lowered, axes)
    for count in _NEIGHBOURHOODS:
        try:
            return _Rewriter(probes).rewritten()
        except Undecided:
            probes.try_neighbours(count)
        except Mismatch as error:
            raise probes.refusal(error) from None
    raise probes.refusal("the model rounds it to a multiple that could not be found")


def add_guards(graph: Graph, axes: Sequence[Axis]) -> None:
    """Add nodes that fail on a size out of bounds. ONNX Runtime's error quotes their name."""
    for label, _, ((position, dim), *_), least, most, _ in axes:
        if least != most and (least > 1 or most):
            graph.source = (
                f"{label} must be {f'from {least} to {most}' if most else f'{least} or more'}"
            )
            size = _size_of(graph, graph.inputs[position].name, dim)
            below = graph.op("Less", size, graph.constant(least))
            above = graph.op("Less", graph.constant(most or _TO_THE_END), size)
            graph.op(
                "Gather",
                graph.constant([0]),
                graph.cast(graph.op("Or", below, above), int64),
                axis=0,
            )


def _size_of(graph: Graph, name: str, dim: int) -> str:
    return graph.op("Gather", graph.op("Shape", name), graph.constant(dim), axis=0)


class _Rewriter:
    """Goes through the nodes in order, so that a number is computed from tensors made before it."""

    def __init__(self, probes: Probes) -> None:
        self._example, self._axes = probes.graph, probes.axes
        self._twins, self._sizes = list(probes.twins.values()), np.array(list(probes.twins))
        self._graph = replace(probes.graph, nodes=[], constants=dict(probes.graph.constants))
        self._varying: dict[str, HostArray] = {}  # with a first dimension for the probes
        for name in self._example.constants:
            versions = [twin.constant(name) for twin in self._twins]
            if not all(is_same(versions[0], each) for each in versions):
                self._varying[name] = np.stack(versions)
        # For each size, by its values at the probes: the input, or the last tensor, that has it.
        self._of_inputs: dict[bytes, tuple[str, int]] = {}
        self._of_results: dict[bytes, tuple[str, int]] = {}
        for axis, values in zip(self._axes, self._sizes.T, strict=True):
            if np.ptp(values):
                position, dim = axis.places[0]
                self._of_inputs[_key(values)] = self._graph.inputs[position].name, dim
        self._formulas: dict[bytes, Formula] = {}

    def rewritten(self) -> General:
        graph = self._graph
        for node in self._example.nodes:
            graph.source = node.source
            node = common_node(node, self._twins)
            if node.op_type == "Concat":
                node = self._without_empty_parts(node)
            elif node.op_type == "Slice":
                node = self._with_plain_bounds(node)
            elif node.op_type == "Reshape":
                node = self._with_inferred_size(node)
            graph.nodes.append(node._replace(inputs=tuple(map(self._operand, node.inputs))))
            for name in node.outputs:
                self._note_sizes(name)
        shapes = [
            np.array([twin.graph.outputs[at].shape for twin in self._twins]).T
            for at in range(len(graph.outputs))
        ]
        graph.outputs = [replace(each, name=self._operand(each.name)) for each in graph.outputs]
        return General(graph, self._axes, [list(map(self._label, each)) for each in shapes])

    def _label(self, values: HostArray) -> int | str | None:
        if not np.ptp(values):
            return int(values[0])
        columns = zip(self._axes, self._sizes.T, strict=True)
        return next((axis.label for axis, sizes in columns if np.array_equal(sizes, values)), None)

    def _shapes(self, name: str) -> HostArray | None:
        """The shape of a value at each probe, if that is known."""
        shapes = [twin.shape(name) for twin in self._twins]
        is_known = None not in shapes and len({len(each or ()) for each in shapes}) == 1
        return np.array(shapes, np.int64) if is_known else None

    def _note_sizes(self, name: str) -> None:
        shapes = self._shapes(name)
        for dim, values in enumerate(() if shapes is None else shapes.T):
            if np.ptp(values) and values.max() and _key(values) not in self._of_inputs:
                self._of_results.pop(_key(values), None)
                self._of_results[_key(values)] = name, dim

    def _without_empty_parts(self, node: Node) -> Node:
        def is_empty(name: str) -> bool:
            shapes = self._shapes(name)
            return shapes is not None and not shapes[:, node.attributes["axis"]].any()

        parts = tuple(name for name in node.inputs if not is_empty(name))
        return node._replace(inputs=parts or node.inputs[:1])

    def _with_plain_bounds(self, node: Node) -> Node:
        """ONNX clamps bounds and counts negative ones from the end, so most crops need no sizes."""
        data, start, stop, dim, step = node.inputs
        shapes = self._shapes(data)
        if shapes is None or step in self._varying or not self._varying.keys() & {start, stop}:
            return node
        starts, stops, dims, steps = (
            np.array([twin.constant(name).item() for twin in self._twins])
            for name in node.inputs[1:]
        )
        lengths = shapes[:, dims[0]]
        wanted = list(map(range, starts, stops, steps))

        def picks_the_same(first: Formula | int, last: Formula | int) -> bool:
            bounds = [
                np.broadcast_to(getattr(x, "values", x), lengths.shape) for x in (first, last)
            ]
            parts = zip(lengths, map(slice, *bounds, steps), strict=True)
            return [range(length)[part] for length, part in parts] == wanted

        def pairs() -> Iterator[tuple[Formula | int, Formula | int]]:
            # The bounds of an empty part have been moved.
            kept = stops > starts if any(wanted) else lengths >= 0
            firsts = [starts[kept].max(), (starts - lengths)[kept].min()]
            lasts = [_TO_THE_END, stops[kept].max(), (stops - lengths)[kept].min()]
            yield from product(firsts, lasts)
            # Below the example's length, the bounds that the model wrote may have been clamped.
            for among in lengths >= 0, lengths >= lengths[0]:
                firsts += filter(None, [self._formula(starts, among)])
                lasts += filter(None, [self._formula(stops, among)])
                yield from product(firsts, lasts)

        if found := next((pair for pair in pairs() if picks_the_same(*pair)), None):
            start, stop = (self._graph.unsqueeze(self._computed(each), 0) for each in found)
        return node._replace(inputs=(data, start, stop, dim, step))

    def _with_inferred_size(self, node: Node) -> Node:
        """A Reshape works out one size by itself."""
        data, shape = node.inputs
        if shape in self._varying:
            versions = self._varying[shape]
            is_open = np.ptp(versions, 0) > 0
            if is_open.sum() == 1 and versions[0, ~is_open].all():
                shape = self._graph.constant(np.where(is_open, -1, versions[0]))
        return node._replace(inputs=(data, shape))

    def _operand(self, name: str) -> str:
        """`name`, or for a constant that varies, a value that is computed in its place."""
        if name not in self._varying:
            return name
        graph, example = self._graph, self._example.constants[name]
        columns = self._varying[name].reshape(len(self._twins), -1).T
        numbers = [self._computed(self._explained(values)) for values in columns]
        whole = numbers[0]
        if example.ndim:
            whole = graph.op("Concat", *(graph.unsqueeze(each, 0) for each in numbers), axis=0)
        if example.ndim > 1:
            whole = graph.reshape(whole, example.shape)
        return graph.cast(Value(whole, example.shape, int64), dtype_from_numpy(example.dtype))

    def _explained(self, values: HostArray) -> Formula | int:
        with np.errstate(invalid="ignore"):
            whole = values.astype(np.int64)
        if np.array_equal(whole, values):
            if not np.ptp(whole):
                return int(whole[0])
            if formula := self._formula(whole, np.full(len(whole), True)):
                return formula
        raise Mismatch(
            f"op {self._graph.source} gets a constant that is no sum, product or quotient of sizes"
        )

    def _formula(self, values: HostArray, among: HostArray) -> Formula | None:
        """A formula that has `values` at the probes that the mask `among` chooses."""
        asked = _key(values) + among.tobytes()
        if asked not in self._formulas:
            inputs, results = (
                [np.frombuffer(key, np.int64) for key in keys]
                for keys in (self._of_inputs, reversed(self._of_results))
            )
            axes, derived = (
                [Formula(each[among]) for each in sizes if np.ptp(each[among])]
                for sizes in (inputs, results)
            )
            whole = {_key(each[among]): Formula(each) for each in reversed(inputs + results)}
            varies = axes and np.ptp(values[among])
            found = explain(values[among], axes, axes + derived) if varies else None
            if found is None:
                return None
            self._formulas[asked] = found.at(lambda size: whole[_key(size.values)])
        return self._formulas[asked]

    def _computed(self, formula: Formula | int) -> str:
        if not isinstance(formula, Formula):
            return self._graph.constant(formula)
        if formula.op_type:
            return self._graph.op(formula.op_type, *map(self._computed, formula.operands))
        key = _key(formula.values)
        return _size_of(self._graph, *(self._of_inputs.get(key) or self._of_results[key]))


def _key(values: HostArray) -> bytes:
    return values.astype(np.int64).tobytes()
