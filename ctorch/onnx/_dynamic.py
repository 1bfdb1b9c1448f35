"""Leaving sizes open, although a plan has only fixed shapes.

The model is lowered at several sizes. The graphs may differ only in whole-number constants, each of
which is fitted as linear in every open size, tested on further sizes, and computed in the graph.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ctorch.dispatch import HostArray, dtype_from_numpy, int64
from ctorch.onnx._graph import ExportError, Graph, Node, Value

Sizes: TypeAlias = tuple[int, ...]  # one for each axis

_FAR = 1031  # a prime above the usual block sizes and cut-offs


class Axis(NamedTuple):
    """An open size: its label, its value in the example, and each (input, dim) that has it."""

    label: str
    size: int
    places: list[tuple[int, int]]


@dataclass
class _Fit:
    """An array that is linear in each size. `terms[0, 1]` is what the second size multiplies."""

    terms: HostArray

    @staticmethod
    def through(corners: Sequence[Any], low: Sizes) -> _Fit:
        """The fit to the values at `low`, and one above it along each set of axes."""
        terms = np.array(corners).astype(np.int64).reshape((2,) * len(low) + np.shape(corners[0]))
        for axis, size in enumerate(low):
            along = np.moveaxis(terms, axis, 0)
            along[1] -= along[0]
            along[0] -= size * along[1]
        return _Fit(terms)

    def at(self, sizes: Sizes) -> HostArray:
        return reduce(lambda terms, size: terms[0] + size * terms[1], sizes, self.terms)


def generalise(
    lowered: Callable[[Sizes], Graph], axes: Sequence[Axis]
) -> tuple[Graph, list[list[int | str | None]]]:
    """A graph for every size, and its outputs' shapes: a size, an axis's label, or else None."""
    probes = _Probes(lowered, axes)
    graph = probes.lowered(probes.low)
    corners = [dict(probes.twins(sizes)) for sizes in probes.corners()]
    fits: dict[str, _Fit] = {}
    for name, own in graph.constants.items():
        arrays = [corner[name] for corner in corners]
        is_fixed = all(_is_same(own, each) for each in arrays)
        if not is_fixed and all(each.shape == own.shape for each in arrays):
            with np.errstate(all="ignore"):  # what is not whole fails the test below
                fits[name] = _Fit.through(arrays, probes.low)

    tested = {sizes: probes.lowered(sizes) for sizes in (*probes.corners(), *probes.further())}
    for sizes in tested:
        for name, twin in probes.twins(sizes):
            if not _is_same(fits[name].at(sizes) if name in fits else graph.constants[name], twin):
                reader = next((x.source for x in graph.nodes if name in x.inputs), "output")
                raise probes.refusal(
                    sizes, f"op {reader} gets a constant that is not a whole number linear in it"
                )

    shapes = [
        [
            _label([each.outputs[position].shape[dim] for each in tested.values()], [*tested], axes)
            for dim in range(output.ndim)
        ]
        for position, output in enumerate(graph.outputs)
    ]
    _compute_in_graph(graph, fits, axes)
    return graph, shapes


class _Probes:
    """The sizes to try. A model may refuse some, as it does a sequence beyond its context."""

    def __init__(self, lowered: Callable[[Sizes], Graph], axes: Sequence[Axis]) -> None:
        self.lowered, self._axes = cache(lowered), axes
        self._example = tuple(axis.size for axis in axes)
        self.lowered(self._example)  # its failure is the model's own
        self._failure: Exception | None = None
        self.low = tuple(map(self._low_for, range(len(axes))))

    def corners(self) -> list[Sizes]:
        return list(product(*((size, size + 1) for size in self.low)))

    def further(self) -> Iterator[Sizes]:
        yield self._example
        for axis, low in enumerate(self.low):
            tried = {1, 2, 3, low // 2, low - 1, 2 * low + 3, _FAR} - {0, low, low + 1}
            accepted = [size for size in sorted(tried) if self._accepts(axis, size)]
            if not accepted:
                raise self._only_for_example(axis)
            yield from (self._moved(axis, size) for size in accepted)

    def twins(self, sizes: Sizes) -> list[tuple[str, HostArray]]:
        """Each constant of the lowest graph, with what stands in its place at `sizes`.

        The graphs are walked back from their outputs, because the order of nodes and the sharing
        of views depend on strides, and so on whether a size is 1.
        """
        ours, theirs = self.lowered(self.low), self.lowered(sizes)
        if [x.ndim for x in ours.outputs] != [x.ndim for x in theirs.outputs]:
            raise self.refusal(sizes, "the graph changes at its outputs")
        stack = [(a.name, b.name) for a, b in zip(ours.outputs, theirs.outputs, strict=True)]
        our_makers, their_makers, seen = _makers(ours), _makers(theirs), set(stack)
        found = []
        while stack:
            name, twin = stack.pop()
            (how, inputs, source), (other, twins, _) = our_makers[name], their_makers[twin]
            if how != other:
                raise self.refusal(sizes, f"the graph changes at {source}")
            if name in ours.constants:
                found.append((name, theirs.constants[twin]))
            stack += [pair for pair in zip(inputs, twins, strict=True) if pair not in seen]
            seen.update(zip(inputs, twins, strict=True))
        return found

    def refusal(self, sizes: Sizes, reason: str) -> ExportError:
        tried = ", ".join(f"{x.label} = {size}" for x, size in zip(self._axes, sizes, strict=True))
        return ExportError(
            f"export: the size cannot be left open, because with {tried}, {reason}. Avoid loops, "
            "branches and rounding on that size, or export with fixed shapes"
        )

    def _moved(self, axis: int, size: int) -> Sizes:
        return (*self._example[:axis], size, *self._example[axis + 1 :])

    def _accepts(self, axis: int, size: int) -> bool:
        try:
            self.lowered(self._moved(axis, size))
        except ExportError:
            raise
        except Exception as error:
            self._failure = error
            return False
        return True

    def _low_for(self, axis: int) -> int:
        size = self._example[axis]
        if self._accepts(axis, size + 1):
            return size
        if size > 1 and self._accepts(axis, size - 1):
            return size - 1
        raise self._only_for_example(axis)

    def _only_for_example(self, axis: int) -> ExportError:
        label, size, _ = self._axes[axis]
        error = ExportError(
            f"export: {label} cannot be left open, because the model fails on sizes other than "
            f"{size}: {self._failure}. Axes that must be equal need the same label in dynamic_axes"
        )
        error.__cause__ = self._failure
        return error


def _makers(graph: Graph) -> dict[str, tuple[Any, Sequence[str], str]]:
    """For each value: how it is made, from what, and the words for that."""
    makers: dict[str, tuple[Any, Sequence[str], str]] = {"": (None, (), "an operand")}
    makers |= {name: (each.dtype.name, (), "a constant") for name, each in graph.constants.items()}
    makers |= {each.name: (position, (), "an input") for position, each in enumerate(graph.inputs)}
    for op_type, inputs, outputs, attributes, source in graph.nodes:
        for position, name in enumerate(outputs):
            makers[name] = (op_type, attributes, len(inputs), position), inputs, f"op {source}"
    return makers


def _is_same(first: HostArray, second: HostArray) -> bool:
    if first.shape != second.shape:
        return False
    is_one_weight = first.__array_interface__ == second.__array_interface__
    return is_one_weight or bool(
        ((first == second) | ((first != first) & (second != second))).all()
    )


def _label(lengths: list[int], tested: list[Sizes], axes: Sequence[Axis]) -> int | str | None:
    if len(set(lengths)) == 1:
        return lengths[0]
    columns = zip(axes, zip(*tested, strict=True), strict=True)
    return next((axis.label for axis, sizes in columns if list(sizes) == lengths), None)


def _compute_in_graph(graph: Graph, fits: dict[str, _Fit], axes: Sequence[Axis]) -> None:
    body, graph.nodes, graph.source = graph.nodes, [], "dynamic_axes"
    sizes = [
        graph.op("Gather", graph.op("Shape", graph.inputs[input]), graph.constant(dim), axis=0)
        for input, dim in (axis.places[0] for axis in axes)
    ]

    def computed(terms: HostArray, sizes: Sequence[str]) -> str:
        if not sizes:
            return graph.constant(terms)
        fixed = computed(terms[0], sizes[1:])
        if not terms[1].any():
            return fixed
        growing = graph.op("Mul", computed(terms[1], sizes[1:]), sizes[0])
        return graph.op("Add", growing, fixed) if terms[0].any() else growing

    shapes = {node.inputs[1] for node in body if node.op_type == "Reshape"}
    for name, fit in fits.items():
        example = graph.constants.pop(name)
        is_open = fit.terms.reshape(2 ** len(axes), -1)[1:].any(0)
        if name in shapes and is_open.sum() == 1 and example[~is_open].min(initial=1) > 0:
            graph.constants[name] = np.where(is_open, -1, example)  # which Reshape works out itself
            continue
        whole = Value(computed(fit.terms, sizes), example.shape, int64)
        typed = graph.cast(whole, dtype_from_numpy(example.dtype))
        if typed == graph.nodes[-1].outputs[0]:
            graph.nodes[-1] = graph.nodes[-1]._replace(outputs=(name,))
        else:
            graph.nodes.append(Node("Identity", (typed,), (name,), {}, graph.source))
    graph.nodes += body
