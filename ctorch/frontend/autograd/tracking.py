"""A tensor's place in the graph: whether it is tracked, and what is attached to its gradient."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from ctorch.frontend.autograd.graph import AccumulateGrad, Hooks, Node, Output
from ctorch.frontend.autograd.graph import RemovableHandle as RemovableHandle
from ctorch.frontend.autograd.history import View, node_of
from ctorch.frontend.core import handles
from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.core.layouts import strided
from ctorch.frontend.core.modes import is_grad_enabled
from ctorch.frontend.core.stand_ins import StandInCounter, separate_counter
from ctorch.frontend.core.wrappers import WrapperKey, parts_of, refuse_wrappers

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor


def requires_grad(self: Tensor) -> bool:
    """Whether ops on this tensor are recorded for gradients."""
    if type(self._key) is WrapperKey and any(map(requires_grad, parts_of(self))):
        return True
    return node_of(self) is not None


def is_differentiated(tensor: Tensor) -> bool:
    """Whether an op on `tensor` must pass a derivative on, in either mode."""
    if is_grad_enabled() and node_of(tensor) is not None:
        return True
    if type(tensor._key) is not WrapperKey:
        return False
    return tensor._key.handler.carries_tangents or any(map(is_differentiated, parts_of(tensor)))


def requires_grad_(self: Tensor, requires_grad: bool = True) -> Tensor:
    """Start or stop recording the ops on this leaf. Its `grad` stays as it is."""
    if not isinstance(requires_grad, bool):
        raise TypeError(f"requires_grad: expected a bool, got {type(requires_grad).__name__}")
    if type(self._key) is WrapperKey:
        if requires_grad != self.requires_grad:
            self._key.handler.requires_grad_(self, requires_grad)
        return self
    node = node_of(self)
    if requires_grad and node is None:
        if not self.dtype.is_differentiable:
            raise RuntimeError(
                "requires_grad: only tensors of floating point dtype can require gradients, and "
                f"this one is {self.dtype.name}; convert it with float()"
            )
        # One node for life, so that hooks survive freezing. A view becomes a base of its own.
        self._history = self._accumulator = self._accumulator or AccumulateGrad(self)
    elif not requires_grad and node is not None:
        if not isinstance(node, AccumulateGrad):
            raise RuntimeError(
                "requires_grad: only a leaf can stop requiring gradients; use detach() instead"
            )
        self._history = None
    return self


def grad_fn(self: Tensor) -> Node | None:
    """The node of the op that made this tensor; None for a leaf."""
    node = node_of(self)
    if isinstance(node, Output):
        return node.source
    return None if isinstance(node, AccumulateGrad) else node


def set_grad(self: Tensor, grad: Tensor | None) -> None:
    if grad is not None:
        if not isinstance(grad, handles.Tensor):
            raise TypeError(f"grad: expected a tensor or None, got {type_name(grad)}")
        if grad is self:
            raise RuntimeError("grad: a tensor cannot be its own gradient; assign a clone()")
        if grad._key is not self._key or grad.shape != self.shape:
            raise RuntimeError(
                f"grad: got shape {list(grad.shape)}, {grad._key}, for a tensor of shape "
                f"{list(self.shape)}, {self._key}; they must match"
            )
    self._grad = grad


def detach(input: Tensor) -> Tensor:
    """The same memory, outside the graph."""
    if type(input._key) is WrapperKey:
        return input._key.handler.detach(input)
    return handles.wrap(input._handle, input._key, input._version_counter)


def data_of(self: Tensor) -> Tensor:
    """`detach`, with a version counter of its own."""
    alias = detach(self)
    alias._version_counter = separate_counter(self._version_counter)
    return alias


def detach_(self: Tensor) -> Tensor:
    """Take this tensor out of the graph."""
    refuse_wrappers("detach_", [self])
    if isinstance(self._history, View) and self.requires_grad:
        raise RuntimeError("detach_: a view cannot be detached in place; use detach()")
    self._history = None
    return self


def set_data(self: Tensor, data: Tensor) -> None:
    if not isinstance(data, handles.Tensor):
        raise TypeError(f"data: expected a tensor, got {type_name(data)}")
    node = node_of(self)
    if node is not None and not data.dtype.is_differentiable:
        raise RuntimeError(f"data: a tensor that requires grad cannot hold {data.dtype.name}")
    if type(self._key) is WrapperKey and self.layout is not strided:
        is_tracked = requires_grad(self)  # which is a matter of its values
        handles.rebind(self, detach(data))
        requires_grad_(self, is_tracked)
        return
    handles.rebind(self, data)
    if any(isinstance(each._version_counter, StandInCounter) for each in (self, data)):
        version = self._version_counter[0]  # such a counter belongs to the memory
        self._version_counter = separate_counter(data._version_counter)
        self._version_counter[0] = version
    self._history = node
    if self._accumulator is not None:
        self._accumulator.shape, self._accumulator.key = data._handle.shape, data._key


def register_hook(self: Tensor, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
    """Call `hook(grad)` when this tensor's gradient is known. What it returns replaces it."""
    return RemovableHandle(_hooks("register_hook", self).functions, hook)


def register_post_accumulate_grad_hook(
    self: Tensor, hook: Callable[[Tensor], None]
) -> RemovableHandle:
    """Call `hook(self)` after each backward pass has updated this leaf's `grad`."""
    hooks = _hooks("register_post_accumulate_grad_hook", self)
    if not self.is_leaf:
        raise RuntimeError("register_post_accumulate_grad_hook: needs a leaf; use register_hook")
    return RemovableHandle(hooks.after_accumulating, hook)


def retain_grad(self: Tensor) -> None:
    """Keep this tensor's gradient in `grad`, as leaves do."""
    hooks = _hooks("retain_grad", self)
    if not self.is_leaf:
        hooks.retainer = weakref.ref(self)


def retains_grad(self: Tensor) -> bool:
    """Whether `retain_grad` was called on this tensor."""
    node = node_of(self)
    return bool(node and node.hooks and node.hooks.retainer)


def _hooks(caller: str, tensor: Tensor) -> Hooks:
    refuse_wrappers(caller, [tensor])
    node = node_of(tensor)
    if node is None:
        raise RuntimeError(f"{caller}: the tensor doesn't require gradient, so it will get none")
    return node.attached()
