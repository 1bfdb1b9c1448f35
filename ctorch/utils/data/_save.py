"""Telling from where a state is taken, and from its counts, which pass the script goes on with."""

from __future__ import annotations

import operator
import sys
from dataclasses import dataclass
from typing import Any

from ctorch.utils.data._history import History, Pass
from ctorch.utils.data._sites import Site


@dataclass(frozen=True)
class Save:
    """A call for a loader's state. `epoch` and `step` are those of its checkpoint."""

    site: Site
    epoch: int | None
    step: int

    def in_use(self, opened: list[Pass], log: list[Pass], history: History) -> list[Pass]:
        """Those `opened` that are more than held in a variable. The loop's comes last."""

        def is_in_use(one: Pass) -> bool:
            if one.has_come_back or one.encloses(self.site):
                return True
            is_loop, loop = history.is_loop(one), history.loop
            later = log[log.index(one) + 1 :] if one in log else log
            if any(map(history.is_loop, later)):
                return is_loop and one in log and not (one.is_by_next and history.is_trained_on)
            if is_loop or not one.is_by_next or loop is None or not history.loops:
                return True
            if one.read.loop_shared_with(self.site) is None:
                return loop.is_by_next or not history.is_trained_on
            return loop.is_by_next and one.read.loops[:1] == loop.loops[:1]

        used = filter(is_in_use, opened)
        return sorted(used, key=lambda each: (history.is_loop(each), each.encloses(self.site)))

    def judge(self, held: Pass, before: History, loader: Any) -> tuple[bool, dict[str, Any]]:
        """Whether an open pass of `loader` is over, and what a `Reading` notes of that."""
        epoch, (last_epoch, cursor_then) = self.epoch or 0, held.first_save
        if last_epoch != epoch:
            held.first_save = epoch, held.cursor
        if held.made.is_in_a_wrapper and held.cursor == before.cut:
            return True, {}  # with no step left, a new run would not start the wrapper
        is_counted = epoch > before.loops
        if held.is_replaced_after(self.site) and sys.exception() is None:
            if self._names(held, before):
                return False, {}
            has_moved_on = cursor_then > 0 and epoch > last_epoch
            is_uncounted = self.epoch is None or held.cursor == 1
            return is_counted or has_moved_on, {"is_replaced": is_uncounted}
        if is_counted and 0 < held.cursor == held.first_save[1] and not held.encloses(self.site):
            is_spent = held.is_by_next and held.cursor == operator.length_hint(loader)
            if is_spent if before.cut is None else held.cursor == before.cut:
                return True, {"is_cycled": True}
        shared = held.read.loop_shared_with(self.site)
        if before.cut is None and shared in held.made.loops:
            return False, {"hidden_rounds": 1 + (shared == held.made.loops[0])}
        return False, {}

    def follows_a_short_step(self, ended: Pass, before: History) -> bool:
        """Whether a pass that ran out ahead of the last backward pass is still this epoch's."""
        its_epoch = min(before.loops, before.completed[0]), ended.first_save[0]
        is_loop = ended.is_trained_on or (self.step > 0 and not before.is_trained_on)
        return is_loop and (self.epoch in its_epoch or ended.encloses(self.site))

    def follows_a_break(self, dropped: Pass, before: History, handled_then: int) -> bool:
        """Whether the script has left its loop in order to save, as by an exception."""
        is_handling = sys.exception() is not None and id(sys.exception()) != handled_then
        return is_handling or self._names(dropped, before)

    def _names(self, one: Pass, before: History) -> bool:
        """Whether the counts are those of the whole passes, and of all batches so far."""
        if one.is_by_next and one.cursor == 1:  # a pass for each step
            return False
        passes, batches = before.completed
        return 0 < self.step == batches + one.cursor and self.epoch in (None, 0, passes)
