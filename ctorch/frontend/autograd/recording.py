"""Adding an op to the graph, with what its gradient rules read."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctorch.frontend.autograd.graph import Edges, Node, Output, Saved, next_order
from ctorch.frontend.autograd.history import View, node_of
from ctorch.frontend.autograd.observers import announce, get_observers
from ctorch.frontend.autograd.rules import ATTRIBUTE, NEEDS, OPERAND, RESULT, Gradient, Recipe
from ctorch.frontend.core import handles

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_new = object.__new__


class OpNode(Node):
    __slots__ = ("recipe",)
    __init__ = object.__init__  # `record` fills the fields

    recipe: Recipe

    def backward(self, grad: Any, edges: Edges) -> Sequence[Tensor | None]:
        recipe = self.recipe
        values = self.unpack() if recipe.holds_values else self.saved or ()
        if recipe.joint is not None:
            if recipe.needs_position is not None:
                values = [*values]
                values[recipe.needs_position] = tuple(map(bool, edges))
            return recipe.joint(grad, *values)
        grads: list[Tensor | None] = [None] * len(edges)
        for operand, rule, pick in recipe.steps:
            if edges[operand] is not None:
                grads[operand] = rule(grad, *pick(values)) if values else rule(grad)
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
        if isinstance(operand, handles.Tensor):
            edge: Any = operand._history
            if type(edge) is View:  # `node_of`, without the cost of a call
                edge = edge.node()
            if edge is not None:
                mask |= 1 << len(edges)
            edges.append(edge)
        elif type(operand) is list:
            listed, bits = edges_of(operand)
            mask |= bits << len(edges)
            edges += listed
        else:
            edges.append(None)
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
    # Fields are set here rather than by `__init__`, each call of which adds 10% to a small op.
    node = OpNode() if count == 1 else _SeveralResultsNode()
    first = results[0]
    node.edges = edges
    node.shape = first._handle.shape
    node.key = first._key
    node.order = next_order()
    node.hooks = None
    node.recipe = recipe = gradient[mask]
    node.saved = saved = []
    for kind, position in recipe.reads:
        if kind == OPERAND:
            operand = arguments[position]
            if isinstance(operand, handles.Tensor):
                tensor, operand = operand, _new(Saved)
                operand.handle = tensor._handle
                operand.key = tensor._key
                operand.counter = counter = tensor._version_counter
                operand.version = counter[0]
                history: Any = tensor._history
                operand.history = history.node() if type(history) is View else history
            elif type(operand) is list:
                operand = [Saved(each, node_of(each)) for each in operand]
            saved.append(operand)
        elif kind == ATTRIBUTE:
            saved.append(arguments[position])
        elif kind == RESULT:
            saved.append(Saved(results[position], position if position < count else None))
        elif kind == NEEDS:
            saved.append(None)  # each pass has its own
        elif type(operand := arguments[position]) is list:
            saved.append(tuple([each._handle.shape for each in operand]))
        else:
            saved.append(operand._handle.shape)
    if type(node) is _SeveralResultsNode:
        node.result_count = count
        for index, result in enumerate(results[:count]):
            result._history = Output(node, index, result)
    else:
        first._history = node
    if get_observers():
        announce(node, arguments, results)
