"""A model at a glance."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ctorch.frontend.core.foreign import type_name
from ctorch.frontend.core.text import Text, aligned
from ctorch.frontend.tensor import Tensor
from ctorch.nn._example import OpCall, run_example, tensors_in
from ctorch.nn.modules._state import own_slots
from ctorch.nn.modules.module import Module

_MOST_SHAPES = 3


def summary(model: Module, *args: Any, **kwargs: Any) -> str:
    """A table of the modules with their modes and sizes, and of their parameters and buffers.

    Frozen and shared entries are marked, and a shared one counts once. No values are read.

    Any other arguments are an example input. The model then runs on it once, in evaluation mode,
    and each module shows its output shapes, its number of ops, and the floating-point operations
    of its matrix products, convolutions and attention. Its children's are included.
    """
    if not isinstance(model, Module):
        raise TypeError(f"summary: expected a Module, got {type_name(model)}; see describe()")
    run = _Run(model, args, kwargs) if args or kwargs else None
    titles = ["output", "ops", "FLOPs"] if run else []
    rows = [["path", "kind", "count", *titles, "state"]]
    first_paths: dict[Tensor, str] = {}
    for path, module in model.named_modules(remove_duplicate=False):
        cells = [path or "(model)", type(module).__name__, _count(module.parameters())]
        cells += run.cells(path) if run else []
        rows.append([*cells, "train" if module.training else "eval"])
        for slot in own_slots(module, path):
            tensor, notes = slot.tensor, []
            if slot.name in module._buffers:
                notes.append("buffer")
            elif not tensor.requires_grad:
                notes.append("frozen")
            if first_paths.setdefault(tensor, slot.path) != slot.path:
                notes.append(f"shared with {first_paths[tensor]}")
            kind = f"{list(tensor.shape)} {tensor.dtype.name} {tensor.device}"
            cells = [f"  {slot.path}", kind, _count([tensor]), *[""] * len(titles)]
            rows.append([*cells, ", ".join(notes)])

    trainable, frozen = (
        _count(each for each in model.parameters() if each.requires_grad is flag)
        for flag in (True, False)
    )
    totals = (
        f"{_count(model.parameters())} parameters ({trainable} trainable, {frozen} frozen), "
        f"{_count(model.buffers())} buffer elements"
    )
    if run:
        totals += f", {run.ops['']:,} ops, {run.flops['']:,} FLOPs"
    return Text("\n".join([*aligned(rows, (2, 4, 5)), totals]))


class _Run:
    """What each module did on an example, by its path."""

    def __init__(self, model: Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.ops, self.flops = Counter[str](), Counter[str]()
        self._outputs: defaultdict[str, Counter[str]] = defaultdict(Counter)
        run_example(model, args, kwargs, self._note_op, self._note_output)

    def _note_op(self, call: OpCall) -> None:
        for path in set(call.modules):
            self.ops[path] += 1
            self.flops[path] += call.flops

    def _note_output(self, path: str, output: Any) -> None:
        shapes = [str(list(each.shape)) for each in tensors_in(output)]
        self._outputs[path][_abridged(shapes, ", ") or "no tensor"] += 1

    def cells(self, path: str) -> list[str]:
        if path not in self._outputs:
            return ["", "", ""]
        calls = [text + f" ({n} calls)" * (n > 1) for text, n in self._outputs[path].items()]
        return [_abridged(calls, "; "), f"{self.ops[path]:,}", f"{self.flops[path]:,}"]


def _abridged(items: list[str], separator: str) -> str:
    rest = len(items) - _MOST_SHAPES
    return separator.join(items[:_MOST_SHAPES] + [f"{rest} more"] * (rest > 0))


def _count(tensors: Iterable[Tensor]) -> str:
    return f"{sum(each.numel() for each in tensors):,}"
