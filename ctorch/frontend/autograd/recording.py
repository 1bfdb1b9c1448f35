"""Adding an op to the graph, with what its gradient rules read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctorch.frontend import core
from ctorch.frontend.autograd.graph import Edges, Node, Output, Saved, next_order
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.autograd.rules import ATTRIBUTE, NEEDS, OPERAND, RESULT, Gradient, Recipe

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_new = object.__new__
_NEEDS = object()


class OpNode(Node):
    __slots__ = ("recipe",)

    recipe: Recipe

    def backward(self, grad: Any, edges: Edges) -> Sequence[Tensor | None]:
        _, _, steps, joint, holds_values = self.recipe
        values = self.unpack() if holds_values else self.saved or ()
        if joint is not None:
            needs = tuple([edge is not None for edge in edges])
            return joint(grad, *[needs if value is _NEEDS else value for value in values])
        grads: list[Tensor | None] = [None] * len(edges)
        for operand, rule, positions in steps:
            if edges[operand] is not None:
                grads[operand] = (
                    rule(grad, *[values[i] for i in positions]) if positions else rule(grad)
                )
        return grads

    def release(self) -> None:
        if self.recipe.holds_values:
            self.saved = None

    def name(self) -> str:
        return self.recipe.node_name


class _SeveralResultsNode(OpNode):
    __slots__ = ("result_count",)


def edges_of(operands: Sequence[Any]) -> tuple[list[Node | None], int]:
    """The node of each operand, lists flattened, and the bit mask of those that have one."""
    edges: list[Node | None] = []
    mask = 0
    for operand in operands:
        for each in operand if type(operand) is list else (operand,):
            edge = node_of(each) if isinstance(each, core.Tensor) else None
            if edge is not None:
                mask |= 1 << len(edges)
            edges.append(edge)
    return edges, mask


def record(
    gradient: Gradient,
    edges: Edges,
    mask: int,
    arguments: Sequence[Any],
    results: Sequence[Tensor],
) -> None:
    """Give `results` a node that leads to `edges`."""
    count = gradient.differentiable_results
    # The fields are set here rather than by `__init__`, which would add 10% to a small op.
    node = _new(OpNode if count == 1 else _SeveralResultsNode)
    first = results[0]
    node.edges = edges
    node.shape = first._handle.shape
    node.key = first._key
    node.order = next_order()
    node.hooks = None
    node.recipe = recipe = gradient[mask]
    node.saved = saved = []
    for kind, position in recipe.reads:
        if kind == ATTRIBUTE:
            saved.append(arguments[position])
        elif kind == OPERAND:
            saved.append(_save(arguments[position]))
        elif kind == RESULT:
            saved.append(Saved(results[position], position if position < count else None))
        elif kind == NEEDS:
            saved.append(_NEEDS)
        else:
            saved.append(_shape(arguments[position]))
    if type(node) is _SeveralResultsNode:
        node.result_count = count
        for index, result in enumerate(results[:count]):
            result._history = Output(node, index, result)
    else:
        first._history = node


def _save(operand: Any) -> Any:
    if isinstance(operand, core.Tensor):
        return Saved(operand, node_of(operand))
    return [_save(each) for each in operand] if type(operand) is list else operand


def _shape(operand: Any) -> Any:
    if type(operand) is list:
        return tuple(each._handle.shape for each in operand)
    return operand._handle.shape
