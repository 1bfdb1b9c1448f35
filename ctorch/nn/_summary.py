"""A model at a glance."""

from __future__ import annotations

from collections.abc import Iterable

from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.tensor import Tensor
from ctorch.nn.modules._state import own_slots
from ctorch.nn.modules.module import Module


class _Text(str):
    """Text that a prompt shows as it is, without quotes and escapes."""

    def __repr__(self) -> str:
        return str(self)


def summary(model: Module) -> str:
    """A table of the modules with their modes and sizes, and of their parameters and buffers.

    Frozen and shared entries are marked, and a shared one counts once. No values are read.
    """
    if not isinstance(model, Module):
        raise TypeError(f"summary: expected a Module, got {type_name(model)}; see describe()")
    rows = [("path", "kind", "count", "state")]
    first_paths: dict[Tensor, str] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        mode = "train" if module.training else "eval"
        rows.append((path or "(model)", type(module).__name__, _count(module.parameters()), mode))
        for slot in own_slots(module, path):
            tensor, notes = slot.tensor, []
            if slot.name in module._buffers:
                notes.append("buffer")
            elif not tensor.requires_grad:
                notes.append("frozen")
            if first_paths.setdefault(tensor, slot.path) != slot.path:
                notes.append(f"shared with {first_paths[tensor]}")
            kind = f"{list(tensor.shape)} {tensor.dtype.name} {tensor.device}"
            rows.append((f"  {slot.path}", kind, _count([tensor]), ", ".join(notes)))

    paths, kinds, counts = (max(len(row[column]) for row in rows) for column in range(3))
    lines = [
        f"{path:{paths}}  {kind:{kinds}}  {count:>{counts}}  {state}".rstrip()
        for path, kind, count, state in rows
    ]
    trainable, frozen = (
        _count(each for each in model.parameters() if each.requires_grad is flag)
        for flag in (True, False)
    )
    totals = (
        f"{_count(model.parameters())} parameters ({trainable} trainable, {frozen} frozen), "
        f"{_count(model.buffers())} buffer elements"
    )
    return _Text("\n".join([*lines, totals]))


def _count(tensors: Iterable[Tensor]) -> str:
    return f"{sum(each.numel() for each in tensors):,}"
