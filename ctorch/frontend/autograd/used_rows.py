"""Which rows of a table its gradient comes from, as a sparse gradient's indices would tell.

Gradients of embeddings are dense, and a row that was looked up may well get zeros.
"""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from ctorch.dispatch import bool_
from ctorch.frontend.autograd.engine import BackwardPass, current_pass
from ctorch.frontend.core.modes import first_use

if TYPE_CHECKING:
    from ctorch.frontend.tensor import Tensor

_watched: dict[int, _UsedRows] = {}  # by the table's id


class _UsedRows:
    def __init__(self) -> None:
        self.mask: Tensor | None = None
        self.marker: weakref.ref[BackwardPass] | None = None  # the last since a step or zeroing

    def mask_for(self, table: Tensor) -> Tensor:
        mask = self.mask
        if mask is None or mask.device is not table.device or len(mask) != len(table):
            with first_use():
                mask = self.mask = table.new_zeros(len(table), 1, dtype=bool_)
        return mask

    def forget_if_cleared(self, table: Tensor) -> None:
        """Drop the marks if the gradient that they describe has been dropped or zeroed."""
        mask = self.mask_for(table)
        if table._grad is None:
            mask.zero_()
        else:
            mask.logical_and_(table._grad.any())


def watch(table: Tensor) -> None:
    """Have `note_look_up` keep a record for `table`, for as long as it lives."""
    if id(table) not in _watched:
        _watched[id(table)] = _UsedRows()
        weakref.finalize(table, _watched.pop, id(table))


def note_look_up(table: Tensor, indices: Tensor, padding: int | None, rows: Tensor) -> None:
    """Mark `indices`, but for `padding`, when a gradient passes through `rows` on to `table`."""
    used = _watched.get(id(table))
    if used is None or not rows.requires_grad:
        return

    def mark(grad: Tensor) -> None:
        running = current_pass.get()
        if not running.accumulates:
            return
        if used.marker is None or (table._grad is None and used.marker() is not running):
            used.forget_if_cleared(table)
        used.marker = weakref.ref(running)
        mask = used.mask_for(table)
        mask[indices] = True
        if padding is not None:
            mask[padding] = False

    rows.register_hook(mark)


def note_zeroed(table: Tensor) -> None:
    """Note that `table.grad` has been filled with zeros, which then stand for no rows."""
    if (used := _watched.get(id(table))) is not None:
        used.marker = None


def used_rows(table: Tensor) -> Tensor | None:
    """A column that is true for the rows behind `table.grad`; None if none were ever marked."""
    used = _watched.get(id(table))
    if used is None or used.mask is None:
        return None
    if used.marker is None:
        used.forget_if_cleared(table)
    used.marker = None
    return used.mask_for(table)
