"""A module tree's state by path: listing it and converting it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.tensor import Tensor
from ctorch.nn.parameter import is_lazy

if TYPE_CHECKING:
    from ctorch.nn.modules.module import Module


EXTRA_STATE = "_extra_state"


class Slot(NamedTuple):
    """A parameter or buffer, with its dotted path and the module that holds it as `name`."""

    path: str
    module: Module
    name: str
    tensor: Tensor


def joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def own_slots(module: Module, prefix: str = "") -> Iterator[Slot]:
    """The parameters and buffers of `module` itself."""
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None:
            yield Slot(joined(prefix, name), module, name, tensor)


def all_slots(root: Module) -> Iterator[Slot]:
    """Every parameter and buffer under `root`, once for each path that leads to it."""
    for prefix, module in root.named_modules(remove_duplicate=False):
        yield from own_slots(module, prefix)


def is_saved(slot: Slot) -> bool:
    return slot.name not in slot.module._non_persistent_buffers_set


def has_extra_state(module: Module) -> bool:
    return hasattr(type(module), "get_extra_state")


def save_own(module: Module, state: dict[str, Any], prefix: str, keep_vars: bool) -> None:
    for slot in filter(is_saved, own_slots(module)):
        state[prefix + slot.name] = slot.tensor if keep_vars else slot.tensor.detach()
    if has_extra_state(module):
        state[prefix + EXTRA_STATE] = module.get_extra_state()


def convert(modules: Iterable[Module], function: Callable[[Tensor], Tensor]) -> None:
    buffers: dict[Tensor, Tensor] = {}  # so that a shared one stays shared
    for module in modules:
        for _, _, name, tensor in own_slots(module):
            if name in module._buffers and not is_lazy(tensor):
                if tensor not in buffers:
                    buffers[tensor] = function(tensor)
                module._buffers[name] = buffers[tensor]
                continue
            with no_grad():
                tensor.data = function(tensor)
                tensor._grad = None if tensor._grad is None else function(tensor._grad)


def aliases(root: Module) -> dict[str, str]:
    first: dict[int, str] = {}
    slots = sorted(filter(is_saved, all_slots(root)), key=lambda slot: slot.path)
    stored = {slot.path: first.setdefault(id(slot.tensor), slot.path) for slot in slots}
    return {path: home for path, home in stored.items() if path != home}
