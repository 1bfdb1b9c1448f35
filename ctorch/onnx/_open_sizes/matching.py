"""Pairing the values of two graphs that one model gave at different sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ctorch.dispatch import HostArray, Shape
from ctorch.onnx._graph import Graph, Node

_POOLS = ("AveragePool", "MaxPool")
_MOST_NUMBERS = 64  # that one constant may hold if it depends on a size


class Mismatch(Exception):
    """Two graphs differ in more than their numbers. The message says where."""


class Twin:
    """The graph `theirs`, looked up by the names that the values have in `ours`.

    The graphs are walked back from their outputs, because the order of nodes and the sharing of
    views depend on strides, and so on whether a size is 1.
    """

    def __init__(self, ours: Graph, theirs: Graph) -> None:
        self.graph = theirs
        self.nodes: dict[str, Node] = {}
        self._names: dict[str, str] = {}
        if [x.ndim for x in ours.outputs] != [x.ndim for x in theirs.outputs]:
            raise Mismatch("the graph changes at its outputs")
        stack = [(a.name, b.name) for a, b in zip(ours.outputs, theirs.outputs, strict=True)]
        our_makers, their_makers, seen = _makers(ours), _makers(theirs), set(stack)
        while stack:
            name, twin = stack.pop()
            (how, node), (other, their_node) = our_makers[name], their_makers[twin]
            if how != other:
                maker = node or their_node
                where = f"op {maker.source}" if maker else "an input or a constant"
                raise Mismatch(f"the graph changes at {where}")
            first = self._names.setdefault(name, twin)
            if name in ours.constants:
                _check_constant(ours, name, theirs.constants[first], theirs.constants[twin])
            if node and their_node:
                self.nodes[name] = their_node
                pairs = list(zip(node.inputs, their_node.inputs, strict=True))
                stack += [pair for pair in pairs if pair not in seen]
                seen.update(pairs)

    def shape(self, name: str) -> Shape | None:
        """The shape of a value, if it is one of the plan's tensors."""
        return self.graph.shapes.get(self._names.get(name, name))

    def constant(self, name: str) -> HostArray:
        """A constant, as it was before any rounding to its dtype."""
        twin = self._names[name]
        return np.asarray(self.graph.unrounded.get(twin, self.graph.constants[twin]))


def _makers(graph: Graph) -> dict[str, tuple[Any, Node | None]]:
    """For each value, how it is made and by which node."""
    makers: dict[str, tuple[Any, Node | None]] = {"": (None, None)}
    makers |= {name: (str(each.dtype), None) for name, each in graph.constants.items()}
    makers |= {name: (("state", at), None) for at, name in enumerate(graph.state)}
    makers |= {each.name: (at, None) for at, each in enumerate(graph.inputs)}
    for node in graph.nodes:
        # `common_node` settles these two differences.
        op_type = "Reshape" if node.op_type == "Expand" else node.op_type
        attributes = None if op_type in ("Reshape", *_POOLS) else node.attributes
        for at, name in enumerate(node.outputs):
            makers[name] = (op_type, attributes, len(node.inputs), at), node
    return makers


def _check_constant(ours: Graph, name: str, first: HostArray, twin: HostArray) -> None:
    own = ours.constants[name]
    may_vary = own.shape == twin.shape and own.size <= _MOST_NUMBERS
    if not (is_same(first, twin) and (may_vary or is_same(own, twin))):
        reader = next((node.source for node in ours.nodes if name in node.inputs), "output")
        raise Mismatch(f"op {reader} gets a constant that was made for one size")


def is_same(first: HostArray, second: HostArray) -> bool:
    """Whether two constants hold the same values, NaN included."""
    if first.shape != second.shape:
        return False
    is_one_weight = first.__array_interface__ == second.__array_interface__
    return is_one_weight or bool(
        ((first == second) | ((first != first) & (second != second))).all()
    )


def common_node(node: Node, twins: Sequence[Twin]) -> Node:
    """A node that does at every size what `node` and its twins do at theirs."""
    versions = [(twin.nodes.get(node.outputs[0], node), twin.graph) for twin in twins]
    if all(x.op_type == node.op_type and x.attributes == node.attributes for x, _ in versions):
        return node
    if node.op_type in _POOLS:
        if all(_pools_whole_image(*each) for each in versions):
            return node._replace(op_type=f"Global{node.op_type}", attributes={})
    elif all(x.op_type == "Expand" or _adds_only_ones(x, graph) for x, graph in versions):
        return node._replace(op_type="Expand", attributes={})  # a batch of 1 makes `expand` a view
    raise Mismatch(f"the graph changes at op {node.source}")


def _pools_whole_image(node: Node, graph: Graph) -> bool:
    image = graph.shapes.get(node.inputs[0], ())[2:]
    return tuple(node.attributes["kernel_shape"]) == image and not any(node.attributes["pads"])


def _adds_only_ones(reshape: Node, graph: Graph) -> bool:
    old, new = graph.shapes.get(reshape.inputs[0]), tuple(graph.constants[reshape.inputs[1]])
    return old is not None and (1,) * (len(new) - len(old)) + old == new
