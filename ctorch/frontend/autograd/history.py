"""Where a tensor came from: a node, or a chain of views that leads to one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ctorch.dispatch import Handle, Shape
from ctorch.dispatch.registry import key_for
from ctorch.frontend.autograd.graph import Edges, Node
from ctorch.frontend.autograd.partial import AnyGradient, through_view
from ctorch.frontend.autograd.rules import node_name

if TYPE_CHECKING:
    from ctorch.frontend.calling.schema import ViewOperation
    from ctorch.frontend.tensor import Tensor

MADE_UNDER_NO_GRAD = "it is a view that was made under no_grad"


class View:
    """One step of a view: `op(parent or base, *attributes)`, whose result is `handle`.

    A view gets its node when one is first asked for, and again after a write has given the base
    another. So taking a view is cheap, and it follows writes made through any alias.
    `fastpaths.view` fills the fields.
    """

    __slots__ = (
        "base", "parent", "depth", "op", "attributes", "handle", "refusal", "base_node", "built"
    )  # fmt: skip

    base: Tensor
    parent: View | None
    depth: int  # the number of steps since `view_chains.shorten` last saw the chain
    op: ViewOperation
    attributes: tuple[Any, ...]
    handle: Handle
    refusal: str | None  # why a recorded write through this view would go wrong
    base_node: Node | None
    built: Node | None  # this view's node, for as long as the base's is `base_node`

    def node(self) -> Node | None:
        if self.base._history is self.base_node:
            return self.built
        if self.refusal is MADE_UNDER_NO_GRAD:
            return None
        base = self.root()
        base_node = node = node_of(base)
        stale, step = [], self
        while step.base_node is not base_node:
            stale.append(step)
            if step.parent is None:
                break
            step = step.parent
        else:
            node = step.built
        for step in reversed(stale):
            if node is not None:
                source = base._handle if step.parent is None else step.parent.handle
                node = ViewNode(node, step, source.shape)
            if step.built is not None:
                step.built.hand_retainer_to(node)
            step.base_node, step.built = base_node, node
        return node

    def root(self) -> Tensor:
        """The base. An op such as `unsqueeze_` turns a base into a view of its former self."""
        while isinstance(self.base._history, View):
            self.base = self.base._history.base
        return self.base

    def steps(self) -> list[tuple[ViewOperation, tuple[Any, ...]]]:
        """The ops and attributes that lead from the base to this view."""
        steps = []
        step: View | None = self
        while step is not None:
            steps.append((step.op, step.attributes))
            step = step.parent
        return steps[::-1]

    def why_not_writable(self) -> str | None:
        """Why a gradient could not follow a write through this view; None if it could."""
        if self.refusal is None and any(op.locate is None for op, _ in self.steps()):
            return "it is a view of an expanded tensor"
        return self.refusal


class ViewNode(Node):
    __slots__ = ("op", "source_shape", "attributes")
    takes_partial_gradients = True

    def __init__(self, source: Node, view: View, source_shape: Shape) -> None:
        key, retype = source.key, view.op.retype
        key = key if retype is None else key_for(key.device, retype(key.dtype))
        super().__init__((source,), view.handle.shape, key)
        self.op, self.source_shape, self.attributes = view.op, source_shape, view.attributes

    def backward(self, grad: AnyGradient, edges: Edges) -> Sequence[AnyGradient | None]:
        return (through_view(grad, self.op, self.source_shape, self.attributes),)

    def name(self) -> str:
        return node_name(self.op)


def node_of(tensor: Tensor) -> Node | None:
    """The node that receives the gradient of `tensor`; None if it needs none."""
    history = tensor._history
    return history.node() if type(history) is View else history  # type: ignore[return-value]


def as_base(tensor: Tensor) -> Tensor:
    """Make a view of a temporary count as a tensor of its own, which any write may change."""
    tensor._history = node_of(tensor)
    return tensor
