"""Loading a state into a module tree: all of it, or if anything does not fit, none."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.core.modes import no_grad
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules._hook_tables import listed as listed_hooks
from ctorch.nn.modules._state import (
    EXTRA_STATE,
    Slot,
    all_slots,
    has_extra_state,
    is_saved,
    own_slots,
)
from ctorch.nn.parameter import Parameter, is_lazy

if TYPE_CHECKING:
    from ctorch.nn.modules.module import Module

State: TypeAlias = dict[str, Any]

ASSIGN = "assign_to_params_buffers"  # the key in `local_metadata` that hooks look for
_WRAPPER = "_orig_mod"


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


@dataclass
class Load:
    """A load in progress: the mismatches found so far, and the values that `write` will set."""

    assign: bool
    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    tensors: list[tuple[Slot, Tensor]] = field(default_factory=list)
    extras: list[tuple[Module, Any]] = field(default_factory=list)
    metadata: State = field(default_factory=dict)  # the state's, by the modules' paths

    def hook_arguments(self, state: State, prefix: str, metadata: State) -> tuple[Any, ...]:
        return state, prefix, metadata, True, self.missing, self.unexpected, self.faults

    def check(self, module: Module, state: State, prefix: str, metadata: State) -> None:
        """Run the pre-hooks of `module`, and match its own entries with those of `state`."""
        for function, with_module in listed_hooks(
            module, "_load_state_dict_pre_hooks", "with_module"
        ):
            function(*[module] * with_module, *self.hook_arguments(state, prefix, metadata))
        own = {prefix + s.name: s for s in own_slots(module, prefix[:-1]) if is_saved(s)}
        is_older = (metadata.get("version") or 1) < module._version
        for path, slot in own.items():
            if path not in state:
                self.missing += [] if is_older and slot.name in module._optional_state else [path]
            elif fault := _misfit(slot, state[path], self.assign):
                self.faults.append(fault)
            elif not is_lazy(state[path]):
                self.tensors.append((slot, state[path]))
        extra = prefix + EXTRA_STATE if has_extra_state(module) else None
        if extra is not None and extra in state:
            self.extras.append((module, state[extra]))
        elif extra is not None:
            self.missing.append(extra)
        self.unexpected += [
            path
            for path in state
            if path not in own
            and path != extra
            and module._modules.get(_child(path, prefix)) is None
        ]

    @no_grad()
    def write(self) -> None:
        for module, extra in self.extras:  # first, since only this step can still fail
            module.set_extra_state(extra)
        (_assign if self.assign else _copy)(self.tensors)


def load(root: Module, state: Mapping[str, Any], strict: bool, assign: bool) -> IncompatibleKeys:
    if not isinstance(state, Mapping):
        raise TypeError(
            f"load_state_dict: expected a dict of tensors, got {type(state).__name__}; "
            "pass what state_dict() or ctorch.load() returned"
        )
    found = Load(assign, metadata=getattr(state, "_metadata", None) or {})
    keys = IncompatibleKeys(found.missing, found.unexpected)
    with ExitStack() as undo:
        hooked = _visit(root, _without_wrappers(root, state), "", found, undo)
        if hooked:  # they see the new values, and may still excuse keys
            undo.callback(_undoing(all_slots(root), assign))
            found.write()
            for function, module in hooked:
                function(module, keys)
        _refuse_misfits(root, found, strict)
        if not hooked:
            found.write()
        undo.pop_all()
    return keys


def _without_wrappers(root: Module, state: Mapping[str, Any]) -> dict[str, Any]:
    """PyTorch saves a compiled module's state under `_orig_mod`, which is no module here."""
    wrapped = {path for path in state if isinstance(path, str) and _WRAPPER in path.split(".")}
    if not wrapped or any(_WRAPPER in each._modules for each in root.modules()):
        return dict(state)

    def unwrapped(path: str) -> str:
        plain = ".".join([name for name in path.split(".") if name != _WRAPPER])
        return path if plain in state else plain

    return {unwrapped(path) if path in wrapped else path: value for path, value in state.items()}


def _visit(
    module: Module, state: dict[str, Any], prefix: str, found: Load, undo: ExitStack
) -> list[tuple[Callable[..., Any], Module]]:
    """Check `module` and those below it. Returns their post-hooks, children first."""
    metadata = found.metadata.get(prefix[:-1], {}) | ({ASSIGN: True} if found.assign else {})
    if module._loads_itself():  # its code may count on the writes, so they cannot wait
        undo.callback(_undoing(own_slots(module), found.assign))
        module._load_from_state_dict(*found.hook_arguments(state, prefix, metadata))
    else:
        found.check(module, state, prefix, metadata)
    parts: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for path, value in state.items():
        parts[_child(path, prefix)][path] = value
    hooked = []
    for name, child in module._modules.items():
        if child is not None:
            hooked += _visit(child, parts[name], f"{prefix}{name}.", found, undo)
    return hooked + [(each, module) for each in module._load_state_dict_post_hooks.values()]


def _child(path: object, prefix: str) -> str:
    """The name of the child that `path` leads into; empty if it leads into none."""
    name, dot, _ = str(path).removeprefix(prefix).partition(".")
    return name if dot else ""


def _refuse_misfits(root: Module, found: Load, strict: bool) -> None:
    # A shared tensor is loaded by any one of its paths, unless it is about to be replaced.
    loaded = set() if found.assign else {slot.tensor for slot, _ in found.tensors}
    covered = {
        slot.path
        for slot in all_slots(root)
        if slot.tensor in loaded or slot.name in slot.module._optional_state
    }
    unloaded = [path for path in found.missing if path not in covered]
    faults = []
    for kind, paths in (("Missing", unloaded), ("Unexpected", found.unexpected)):
        if strict and paths:
            listed = ", ".join(f'"{path}"' for path in paths)
            faults.append(f"{kind} key(s) in state_dict: {listed}; strict=False skips them")
    if faults or found.faults:
        heading = (
            f"load_state_dict: the state does not fit {type(root).__name__}, so it is unchanged:"
        )
        raise RuntimeError("\n\t".join([heading, *faults, *found.faults]))


def _undoing(slots: Iterable[Slot], assign: bool) -> Callable[[], None]:
    """A function that puts back what `slots` hold now."""
    held = [slot for slot in slots if is_saved(slot) and not is_lazy(slot.tensor)]
    kept = [(slot, slot.tensor if assign else slot.tensor.detach().clone()) for slot in held]
    return Load(assign, tensors=kept).write


def _misfit(slot: Slot, value: object, assign: bool) -> str | None:
    own = slot.tensor
    if not isinstance(value, Tensor):
        return f"{slot.path}: expected a tensor, got {type_name(value)}"
    if is_lazy(value):
        return None if is_lazy(own) else f"{slot.path}: the state's tensor is uninitialized"
    if value.shape != own.shape and not is_lazy(own):
        return (
            f"size mismatch for {slot.path}: the state has shape {list(value.shape)}, "
            f"and the module {list(own.shape)}"
        )
    if assign:
        refused = own.requires_grad and not value.dtype.is_differentiable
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
    targets = {id(slot.tensor._version_counter) for slot, _ in given}
    values = [
        value.clone() if id(value._version_counter) in targets else value for _, value in given
    ]
    for (slot, _), value in zip(given, values, strict=True):
        if is_lazy(slot.tensor):
            slot.tensor.materialize(value.shape)
        slot.tensor.copy_(value)


def _assign(given: list[tuple[Slot, Tensor]]) -> None:
    for slot, value in given:
        if slot.name in slot.module._parameters:
            value = value if isinstance(value, Parameter) else Parameter(value, False)
            value.requires_grad_(slot.tensor.requires_grad)
        setattr(slot.module, slot.name, value)
