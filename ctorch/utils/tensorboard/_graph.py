"""A model's ops as a graph for TensorBoard."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from ctorch.nn._example import steps_of
from ctorch.nn.modules.module import Module


def graph_of(model: Module, inputs: Sequence[Any]) -> Any:
    """The `GraphDef` of the ops that `model` runs on `inputs`, in evaluation mode."""
    graph = GraphDef(versions={"producer": 22})
    for position, step in enumerate(steps_of(model, inputs, {})):
        path = step.name if step.module is None else f"{type(model).__name__}.{step.module}"
        node = graph.node.add(
            name=f"{path.rstrip('.').replace('.', '/')}/{step.name}_{position}",
            op=step.name,
            input=[graph.node[source].name for source in step.sources],
        )
        for each in step.results:
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": n} for n in each.shape])
    return graph
