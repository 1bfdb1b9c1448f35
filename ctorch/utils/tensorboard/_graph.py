"""A model's ops as a graph for TensorBoard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef

from ctorch.frontend.calling.interceptors import intercepting
from ctorch.frontend.calling.schema import Operation
from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules.module import Module


def graph_of(model: Module, inputs: Sequence[Any]) -> Any:
    """The `GraphDef` of the ops that `model` runs on `inputs`, in evaluation mode."""
    graph, scopes = GraphDef(versions={"producer": 22}), [""]
    nodes: dict[Tensor, str] = {}

    def tensors(value: Any) -> list[Tensor]:
        return [each for each in containers.tree_leaves(value) if isinstance(each, Tensor)]

    def add(scope: str, kind: str, sources: Any, results: Any) -> None:
        known = [nodes[each] for each in tensors(sources) if each in nodes]
        node = graph.node.add(name=f"{scope}/{kind}_{len(graph.node)}", op=kind, input=known)
        for each in tensors(results):
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": n} for n in each.shape])
            nodes[each] = node.name

    def record(op: Operation, arguments: tuple[Any, ...], proceed: Callable[..., Any]) -> Any:
        scopes.append("")  # which hides the ops of a decomposition
        results = proceed()
        scopes.pop()
        if scopes[-1]:
            add(scopes[-1], op.name, arguments, results)
        return results

    def leave(*_: Any) -> None:
        scopes.pop()

    add("input", "input", (), inputs)
    with ExitStack() as undo:
        for path, module in model.named_modules(prefix=type(model).__name__):
            scope = path.replace(".", "/")
            undo.callback(setattr, module, "training", module.training)
            undo.enter_context(
                module.register_forward_pre_hook(lambda *_, s=scope: scopes.append(s))
            )
            undo.enter_context(module.register_forward_hook(leave))
        with no_grad(), intercepting(record):
            outputs = model.eval()(*inputs)
    add("output", "output", outputs, ())
    return graph
