"""Telling from where a state is taken, and from its counts, which pass the script goes on with."""

from __future__ import annotations

import operator
import sys
from dataclasses import dataclass, replace
from typing import Any

from ctorch.utils.data._resuming.history import History, Pass, Visit
from ctorch.utils.data._resuming.reading import Reading
from ctorch.utils.data._resuming.sites import Site, told_from
from ctorch.utils.data._resuming.streaks import Streaks


@dataclass(frozen=True)
class Save:
    """A call for a loader's state. `epoch` and `step` are those of its checkpoint.

    `offset` is how far the script's count of epochs has been ahead of the number of loops.
    """

    site: Site
    epoch: int | None
    step: int
    offset: int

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

    def judge(
        self, held: Pass, kin: list[Pass], before: History, loader: Any
    ) -> tuple[bool, dict[str, Any]]:
        """Whether an open pass of `loader` is over, and what a `Reading` notes of that.

        `kin` are the latest passes of all the script's sites.
        """
        is_at_the_cut = held.made.is_in_a_wrapper and held.cursor == before.cut
        if is_at_the_cut and (before.is_cut_alike or not held.encloses(self.site)):
            return True, {}  # with no step left, a new run would not start the wrapper
        if not held.cursor or sys.exception() is not None:
            return False, {}
        is_counted = (self.epoch or 0) > before.loops + self.offset
        if renewal := held.renewal(self.site, kin):
            if self._is_interrupting(held, before):
                return False, {}
            lines = told_from(renewal.lines, self.site.lines)
            return is_counted or (self.epoch is not None and held.cursor > 1), {"renewal": lines}
        if is_counted and not held.encloses(self.site):
            is_spent = held.is_by_next and held.cursor == operator.length_hint(loader)
            if is_spent if before.cut is None else held.cursor == before.cut:
                return True, {"is_cycled": True}
        shared = held.read.loop_shared_with(self.site)
        if (before.cut is None or is_at_the_cut) and shared in held.made.loops:
            return False, {"hidden_rounds": 1 + (shared == held.made.loops[0])}
        return False, {}

    def reading(
        self, history: History, streaks: Streaks, is_mid_pass: bool, notes: dict[str, Any]
    ) -> Reading:
        """What the state tells of the script."""
        reading = Reading(history, **notes).saved_at(self.site)
        is_within = is_mid_pass or reading.loop in self.site.loops
        has_begun = history.loops > 1 or (history.is_trained_on and history.cut != 1)
        may_be_unstarted = not (is_within or has_begun or self.step or (self.epoch or 0) > 1)
        if may_be_unstarted and self.epoch == 0:  # the script says so
            history = History()
        looks = streaks.looks(history.loop, self.site.lines)
        if loop := history.loop:
            # Other callers are left out, so that equal runs give equal states.
            lines = told_from(loop.lines, self.site.lines)
            loop = loop.within(lines) if is_within or may_be_unstarted else loop.within_its_loops()
        history = replace(history, loop=loop)
        return replace(reading, history=history, looks=looks, may_be_unstarted=may_be_unstarted)

    def follows_a_short_step(self, ended: Pass, before: History) -> bool:
        """Whether a pass that ran out ahead of the last backward pass is still this epoch's."""
        is_loop = ended.is_trained_on or (self.step > 0 and not before.is_trained_on)
        return is_loop and (self.epoch == before.loops + self.offset or ended.encloses(self.site))

    def follows_a_break(self, dropped: Pass, before: History, handled_then: int) -> bool:
        """Whether the script has left its loop in order to save, as by an exception."""
        is_handling = sys.exception() is not None and id(sys.exception()) != handled_then
        return is_handling or self._is_interrupting(dropped, before)

    def _is_interrupting(self, left: Pass, before: History) -> bool:
        """Whether a pass was left in mid-epoch, as on a signal, and not cut short as a rule."""
        is_a_pass_a_step = left.is_by_next and left.cursor == 1
        shared = left.made.loop_shared_with(self.site)
        is_a_look = not self.step and not (left.is_trained_on and (left.is_long or shared))
        is_a_look |= before.is_trained_on and not before.is_loop(left)
        if is_a_pass_a_step or is_a_look or left.cursor == before.cut:
            return False
        ends_each_epoch = self.site.always_follows(left.made) and shared is not None
        if self.epoch is None:
            return self.step > 0 and (before.cut == 0 or not (before.cut or ends_each_epoch))
        if ends_each_epoch or self.epoch <= before.loops + self.offset:
            return not ends_each_epoch
        # If whole passes are the rule, only the loop tells a count from 1 from the next epoch's.
        outer_loops = Visit.of(left).outer_loops if before.cut == 0 else []
        counter = outer_loops and left.made.round(outer_loops[0])
        return type(counter) is int and counter == self.epoch
