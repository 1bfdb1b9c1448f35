"""A module tree's state by path: listing it, converting it, and loading it all or not at all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from ctorch.frontend.modes import no_grad
from ctorch.frontend.tensor import Tensor
from ctorch.nn.parameter import Parameter

if TYPE_CHECKING:
    from ctorch.nn.modules.module import Module


EXTRA_STATE = "_extra_state"


class IncompatibleKeys(NamedTuple):
    """The paths that `load_state_dict` found only in the module, and only in the state."""

    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return (
            f"_IncompatibleKeys(missing_keys={self.missing_keys}, "
            f"unexpected_keys={self.unexpected_keys})"
        )


class Slot(NamedTuple):
    """Where the tensor at `path` is registered."""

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


def convert(modules: Iterable[Module], function: Callable[[Tensor], Tensor]) -> None:
    buffers: dict[Tensor, Tensor] = {}  # so that a shared one stays shared
    for module in modules:
        for _, _, name, tensor in own_slots(module):
            if name in module._buffers:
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


def load(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load_state_dict: expected a dict of tensors, got {type(state).__name__}; "
            "pass what state_dict() or ctorch.load() returned"
        )
    slots = {slot.path: slot for slot in all_slots(root) if is_saved(slot)}
    given = [(slot, state[path]) for path, slot in slots.items() if path in state]
    missing = [
        path
        for path, slot in slots.items()
        if path not in state and slot.name not in slot.module._optional_state
    ]
    modules = root.named_modules(remove_duplicate=False)
    extras = {joined(path, EXTRA_STATE): each for path, each in modules if has_extra_state(each)}
    missing += [path for path in extras if path not in state]
    unexpected = [path for path in state if path not in slots and path not in extras]

    faults = []
    if strict:
        # A shared tensor is loaded by any one of its paths, unless it is about to be replaced.
        loaded = set() if assign else {id(slot.tensor) for slot, _ in given}
        unloaded = [
            path for path in missing if path in extras or id(slots[path].tensor) not in loaded
        ]
        for kind, paths in (("Missing", unloaded), ("Unexpected", unexpected)):
            if paths:
                listed = ", ".join(f'"{path}"' for path in paths)
                faults.append(f"{kind} key(s) in state_dict: {listed}; strict=False skips them")
    faults += filter(None, (_misfit(slot, value, assign) for slot, value in given))
    if faults:
        heading = (
            f"load_state_dict: the state does not fit {type(root).__name__}, so it is unchanged:"
        )
        raise RuntimeError("\n\t".join([heading, *faults]))

    with no_grad():
        for path, module in extras.items():  # first, since only this step can still fail
            if path in state:
                module.set_extra_state(state[path])
        if assign:
            _assign(given)
        else:
            _copy(given)
    return IncompatibleKeys(missing, unexpected)


def _misfit(slot: Slot, value: object, assign: bool) -> str | None:
    own = slot.tensor
    if not isinstance(value, Tensor):
        return f"{slot.path}: expected a tensor, got {type(value).__name__}"
    if value.shape != own.shape:
        return (
            f"size mismatch for {slot.path}: the state has shape {list(value.shape)}, "
            f"and the module {list(own.shape)}"
        )
    if assign:
        refused = own.requires_grad and not value.is_floating_point()
        return f"{slot.path}: {value.dtype.name} cannot require gradients" if refused else None
    if value._key.backend.holds_values != own._key.backend.holds_values:
        return (
            f"{slot.path}: cannot copy from {value.device} to {own.device}, since one of them "
            "holds no values; pass assign=True"
        )
    if not own._key.backend.is_writable(own._handle) or any(
        stride == 0 and size > 1 and own.numel()
        for size, stride in zip(own.shape, own.stride(), strict=True)
    ):
        return f"{slot.path}: the module's tensor is read-only or expanded; register a clone()"
    return None


def _copy(given: list[tuple[Slot, Tensor]]) -> None:
    # A value may be one of the module's own tensors under another path, due to be overwritten.
    targets = {id(slot.tensor._writes) for slot, _ in given}
    values = [value.clone() if id(value._writes) in targets else value for _, value in given]
    for (slot, _), value in zip(given, values, strict=True):
        slot.tensor.copy_(value)


def _assign(given: list[tuple[Slot, Tensor]]) -> None:
    for slot, value in given:
        if slot.name in slot.module._parameters:
            value = value if isinstance(value, Parameter) else Parameter(value, False)
            value.requires_grad_(slot.tensor.requires_grad)
        setattr(slot.module, slot.name, value)
