"""Running a function at the end of each backward pass that goes through certain tensors.

The engine takes nodes from the newest to the oldest. So the tensors get a further edge, to a node
that claims to be older than every other.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from types import ModuleType
from typing import Any

from ctorch.dispatch import float32
from ctorch.frontend.autograd.graph import Edges, Node
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.core.defaults import HOST
from ctorch.frontend.core.modes import is_grad_enabled, no_grad
from ctorch.frontend.core.pytree import containers
from ctorch.frontend.tensor import Tensor
from ctorch.frontend.tensor.host import from_data
from ctorch.nn.modules.module import Module

_OPAQUE = Module, ModuleType, type
_before_all = itertools.count(1).__next__


class PassEnd(Node):
    """Calls `begin` when a pass reaches a marked tensor, and `end` when all leaves have gradients.

    A pass toward chosen inputs, as `autograd.grad` makes, calls neither.
    """

    __slots__ = ("signal", "begin", "_end")

    def __init__(self, begin: Callable[[], None], end: Callable[[], None]) -> None:
        self.signal = from_data(0.0, float32, HOST)  # the engine visits only what gets a gradient
        super().__init__((), (), self.signal._key)
        self.order = _before_all()
        self.begin, self._end = begin, end

    def mark(self, value: Any) -> Any:
        """`value` with its tracked tensors marked, also within containers and other objects.

        Containers are copied. Any other object cannot be, so its attributes are replaced.
        """
        return containers.tree_map(partial(self._visit, {}), value)

    def _visit(self, seen: dict[int, Any], leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return _marked(leaf, self) if leaf.requires_grad else leaf
        if id(leaf) not in seen and not isinstance(leaf, _OPAQUE):
            seen[id(leaf)], visit = leaf, partial(self._visit, seen)
            for name, held in _attributes(leaf):
                parts = containers.tree_leaves(held)
                if any(isinstance(each, Tensor) and _is_result(each) for each in parts):
                    object.__setattr__(leaf, name, containers.tree_map(visit, held))
                else:
                    for each in parts:
                        visit(each)
        return leaf

    def backward(self, grad: Tensor, edges: Edges) -> Sequence[Tensor | None]:
        with no_grad():
            self._end()
        return ()


class _Mark(Node):
    __slots__ = ("_pass_end",)

    def __init__(self, tensor: Tensor, pass_end: PassEnd) -> None:
        super().__init__((node_of(tensor), pass_end), tensor._handle.shape, tensor._key)
        self._pass_end = pass_end

    def name(self) -> str:
        return "DistributedDataParallelBackward"

    def backward(self, grad: Tensor, edges: Edges) -> Sequence[Tensor | None]:
        if edges[1] is not None:
            self._pass_end.begin()
        # A penalty on this gradient reaches the parameters without passing the tensor again.
        return _marked(grad, self._pass_end) if is_grad_enabled() else grad, self._pass_end.signal


def _attributes(value: Any) -> list[tuple[str, Any]]:
    state = object.__getstate__(value)  # its `__dict__`, or a pair of that and its slots
    parts = state if isinstance(state, tuple) else (state,)
    return [item for part in parts if isinstance(part, dict) for item in part.items()]


def _is_result(tensor: Tensor) -> bool:
    """Whether an op made `tensor`. An object that holds a parameter must go on holding it."""
    return tensor.grad_fn is not None


def _marked(tensor: Tensor, pass_end: PassEnd) -> Tensor:
    alias = tensor.detach()
    alias._history = _Mark(tensor, pass_end)
    return alias
