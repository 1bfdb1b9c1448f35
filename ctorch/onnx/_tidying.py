"""Rewrites that make a graph smaller and leave its results alone."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ctorch.dispatch import HostArray
from ctorch.onnx._graph import Graph, Node

_SMALL = 64  # elements; more than any shape has


def _sliced(data: HostArray, *bounds: HostArray) -> HostArray:
    index = [slice(None)] * data.ndim
    for start, stop, axis, step in zip(*bounds, strict=True):
        index[axis] = slice(start, stop, step)
    return data[tuple(index)]


# The ops that only rearrange weights.
_FOLDS: dict[str, Callable[..., Any]] = {
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Gather": lambda data, indices, axis: data.take(indices, axis),
    "Reshape": lambda data, shape, allowzero: data.reshape(shape),
    "Slice": _sliced,
    "Transpose": lambda data, perm: data.transpose(perm),
    "Unsqueeze": lambda data, axes: np.expand_dims(data, tuple(axes)),
}


def join_reshapes(graph: Graph) -> None:
    """Let a reshape of a reshape read what the first one does."""
    unshaped: dict[str, str] = {}
    for position, node in enumerate(graph.nodes):
        if node.op_type == "Reshape":
            data = unshaped[node.outputs[0]] = unshaped.get(node.inputs[0], node.inputs[0])
            graph.nodes[position] = node._replace(inputs=(data, node.inputs[1]))
    prune(graph)


def prune(graph: Graph) -> None:
    """Drop what no output needs."""
    needed, kept = {each.name for each in graph.outputs}, []
    for node in reversed(graph.nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    graph.nodes = kept[::-1]
    graph.constants = {name: each for name, each in graph.constants.items() if name in needed}


def fold_constants(graph: Graph) -> None:
    """Store weights as the graph rearranges them, unless that would store any twice."""
    constants, readers = graph.constants, defaultdict(list)
    foldable = set(constants)
    for node in graph.nodes:
        for name in node.inputs:
            readers[name].append(node)
        if node.op_type in _FOLDS and foldable.issuperset(node.inputs):
            foldable.update(node.outputs)

    def is_spare(name: str) -> bool:
        return constants[name].size <= _SMALL or all(
            reader.outputs[0] in foldable for reader in readers[name]
        )

    kept = []
    for node in graph.nodes:
        is_known = node.outputs[0] in foldable and all(name in constants for name in node.inputs)
        if is_known and is_spare(node.inputs[0]):
            operands = (constants[name] for name in node.inputs)
            constants[node.outputs[0]] = np.asarray(
                _FOLDS[node.op_type](*operands, **node.attributes)
            )
        else:
            kept.append(node)
    graph.nodes = kept
    prune(graph)


def merge_duplicates(graph: Graph) -> None:
    """Keep one of each set of equal small constants, and of nodes that compute the same."""
    first: dict[Any, Any] = {}
    renamed: dict[str, str] = {}
    for name, array in graph.constants.items():
        is_anonymous = name.startswith("/")  # parameters stay apart, under their names
        if array.size <= _SMALL and is_anonymous:
            renamed[name] = first.setdefault((array.dtype, array.shape, array.tobytes()), name)
    nodes: list[Node] = []
    for node in graph.nodes:
        nodes.append(node._replace(inputs=tuple(renamed.get(name, name) for name in node.inputs)))
        if not node.op_type.startswith("Random"):
            call = (node.op_type, nodes[-1].inputs, repr(node.attributes), len(node.outputs))
            renamed.update(zip(node.outputs, first.setdefault(call, node.outputs), strict=True))
    graph.nodes = nodes
    graph.outputs = [replace(x, name=renamed.get(x.name, x.name)) for x in graph.outputs]
    prune(graph)
