"""All that must be equal for two calls to share a recording."""

from __future__ import annotations

from collections.abc import Hashable
from operator import attrgetter
from typing import Any, NamedTuple

from ctorch.frontend.autograd.graph import AccumulateGrad
from ctorch.frontend.autograd.history import node_of
from ctorch.frontend.core.defaults import default_device, get_default_dtype
from ctorch.frontend.core.modes import Mode
from ctorch.frontend.tensor import Tensor
from ctorch.plan._compiler import kernel_settings

_handle_of, _cell_of = attrgetter("_handle"), attrgetter("_version_counter")


class CallKey(NamedTuple):
    arguments: Hashable
    layouts: tuple[Any, ...]
    sharing: Hashable
    modes: Hashable
    surroundings: frozenset[Any]

    def has_inputs_of(self, other: CallKey) -> bool:
        """Whether the two have equal Python arguments, and tensors of equal shapes."""
        pairs = zip(self.layouts, other.layouts, strict=False)
        return self.arguments == other.arguments and all(a[:3] == b[:3] for a, b in pairs)

    def change_since(self, old: CallKey) -> str:
        """The first difference, in words."""
        if old.arguments != self.arguments:
            return "a Python argument changed (pass a changing number as a tensor)"
        if facts := self.surroundings - old.surroundings or old.surroundings - self.surroundings:
            _, (label, _) = min(facts, key=lambda fact: fact[0])
            return f"{label} changed"
        for before, after in zip(old.layouts, self.layouts, strict=False):
            if before[:2] != after[:2]:
                return (
                    f"a tensor changed from {list(before[1])} {before[0]} to {list(after[1])} "
                    f"{after[0]} (pad to a few sizes)"
                )
        return "a mode changed, or the class, strides, gradients or sharing of its tensors"


def key_of_call(
    arguments: Hashable, tensors: list[Tensor], mode: Mode, surroundings: frozenset[Any]
) -> CallKey:
    """The gradients of the tensors are added to their list."""
    layouts = []
    for tensor in tensors:
        handle, key, grad = tensor._handle, tensor._key, tensor._grad
        if grad is not None and grad._grad is None:
            tensors.append(grad)
        strides = key.backend.is_contiguous(handle) or key.backend.strides(handle)
        tracking = tensor._history and _tracking(tensor)
        layouts.append((key, handle.shape, strides, tracking, grad is None, type(tensor)))
    autocast = mode.autocast and tuple(mode.autocast.items())
    overrides = mode.overrides and (mode.overrides.of_arguments, bool(mode.overrides.modes))
    modes = mode.grad, autocast, overrides, get_default_dtype(), default_device(), kernel_settings()
    return CallKey(arguments, tuple(layouts), _sharing(tensors), modes, surroundings)


def _tracking(tensor: Tensor) -> Hashable:
    node = tensor._history
    if type(node) is not AccumulateGrad:
        return node_of(tensor) and "computed"
    hooks = node.hooks
    return "leaf" if hooks is None else (*hooks.functions, "leaf", *hooks.after_accumulating)


def _sharing(tensors: list[Tensor]) -> Hashable:
    """Which earlier tensor is the same object, has the same handle, or the same memory."""
    parts = [*map(_handle_of, tensors), *map(_cell_of, tensors)]
    if len(set(map(id, parts))) == len(parts):
        return None
    first: dict[int, int] = {}
    return tuple([first.setdefault(id(each), at) for at, each in enumerate(tensors + parts)])
