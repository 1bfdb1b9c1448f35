"""Keeping track of a loader's passes, and of the one that the training loop is in."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from ctorch.frontend.autograd.differentiate import passes_run
from ctorch.utils.data._holdings import GLOBAL_GENERATORS
from ctorch.utils.data._resuming.cycles import has_wrapped_cycle
from ctorch.utils.data._resuming.history import History, Pass, starts_long
from ctorch.utils.data._resuming.reading import Reading
from ctorch.utils.data._resuming.refusals import Doubts, cause_of_refusal
from ctorch.utils.data._resuming.repeats import Repeat
from ctorch.utils.data._resuming.restored import Restored
from ctorch.utils.data._resuming.save import Save
from ctorch.utils.data._resuming.sites import Site
from ctorch.utils.data._resuming.streaks import Streaks

_LONGEST_LOG = 16


class Passes:
    """A pass is open until it has no more batches or its iterator is dropped, as by `break`.

    `origin` is where the loader was made.
    """

    def __init__(self, origin: Site, restored: Restored | None = None) -> None:
        self.origin, self.restored = origin, restored
        reading = restored.reading if restored else Reading()
        self._epoch: int | None = None  # that of the last save
        self._offset = reading.offset
        self._history, self._streaks = reading.history, _streaks_of(reading)
        self._log: list[Pass] = []  # those since `_history`, but for the ones inside another
        self._open: list[Pass] = []  # the one that moved last comes last
        self._moved: Pass | None = None
        self._fed: list[Pass] = []  # those that have given a batch since the last backward pass
        self._passes_run, self._has_trained = passes_run[0], reading.history.is_trained_on
        self._dropped: tuple[Pass, Any, int] | None = None  # with its place, and the exception then
        self._is_cycled: bool | None = reading.is_cycled  # None if a pass has ended since a search
        self._ended_at = -1  # `passes_run` when one of this loader's passes last ended
        self._doubts = Doubts(reading, bool(restored and restored.place))

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a loader is in no loop."""
        return _new_passes, ()

    def restore(self, loader: Any, state: Mapping[str, Any], place: int | None) -> Passes:
        """The passes that follow `state`, whose own, if it has one, had given `place` batches."""
        restored = Restored(state, place)
        if self._epoch is None and any(map(restored.is_doubtful, self._open)):
            restored.drop_pass(loader)  # this run has just made the look whose pass was saved
        return Passes(self.origin, restored)

    def save(self, loader: Any, epoch: int | None, step: int) -> tuple[Any, dict[str, Any]]:
        """For a checkpoint with these counts: the place of the pass to finish, and the reading."""
        self._review(loader, None)
        save = Save(Site(self.origin), epoch, step, self._offset)
        self._epoch = epoch or 0
        restored = self.restored
        if restored and restored.taker is None and (restored.place is not None or epoch is None):
            looks = self._streaks.looks(self._history.loop, save.site.lines)
            reading = replace(restored.reading, looks=looks)
            return None, reading.saved_at(save.site).state_dict()
        current, place, notes = self._going_on(save, loader)
        history = self._history_before(current)
        if current is not None:
            history = history.looping_over(current)
        elif self._has_cycle(history):
            notes["is_cycled"] = True
        if epoch is not None and history.cut != 1:
            self._offset = epoch - history.loops
        reading = save.reading(history, self._streaks, current is not None, notes)
        return place, replace(reading, offset=self._offset).state_dict()

    def prepare(self, loader: Any, site: Site) -> Repeat | None:
        """Get `loader` ready to open a pass at `site`, or tell which look that would repeat."""
        self._review(loader, site)
        self._doubts.check_new_pass(site, self._log)
        return self.restored.repeat_at(site) if self.restored else None

    def open(self, loader: Any, site: Site) -> tuple[Pass, Any]:
        """Begin a pass at `site`, or take the restored one up. Its batches come with it."""
        restored, kept = self.restored, None
        if restored and restored.reading.is_a_looks(site):  # one that the unbroken run makes too
            self.restored = None if restored.place is None else restored
            restored, kept = None, loader._swap_restored_pass(None)
        elif restored and restored.taker:
            restored = self.restored = None
        elif restored:
            restored.offer(loader, site)
        generators = {}  # only a look needs them, and they are slow to find
        if not (self._moved and self._moved.is_trained_on and self._moved.made.lines == site.lines):
            generators = loader._holdings(GLOBAL_GENERATORS).capture_generators()["generators"]
        try:
            batches = loader._open_pass()
        finally:
            if kept is not None:
                loader._swap_restored_pass(kept)
        cursor = batches.progress.cursor
        opened = Pass(batches.progress, site, site, generators, cursor, cursor)
        if restored:
            restored.taker, opened.is_resumed = opened, restored.place is not None
        self._log.append(opened)
        if len(self._log) > _LONGEST_LOG:
            self._history = self._history.after(self._log.pop(0))
        self._moved = opened
        self._move(opened)
        return opened, batches

    def awaits_the_loop(self, site: Site) -> bool:
        """Whether a restored state is still there for a pass made at `site` to take."""
        restored = self.restored
        return bool(restored and restored.taker is None and not restored.reading.is_a_looks(site))

    def check(self, one: Pass) -> None:
        """Raise if a further batch of `one` would not go on as the saved run did."""
        if one.is_taken_back:
            raise RuntimeError(
                "DataLoader: this iterator's pass has gone to a newer one, which was made after "
                "the restore and before any training on this one. Look at the data before the "
                "loop, or after its first backward pass"
            )
        self._credit_training()
        self._doubts.check_read(one, self._log)
        if self.restored and one is self.restored.taker:
            self.restored.leave_looks()
            self.restored.check(one)

    def check_first_read(self, batches: Iterator[Any]) -> None:
        """Raise if what begins to read `batches` cannot go on as in the saved run."""
        self._doubts.check_first_read(batches, self._log)

    def advance(self, moved: Pass, loader: Any) -> None:
        """Note that a pass has given a batch."""
        if not moved.given:
            self._streaks.add(moved)
            if self._moved and self._moved.given and moved in self._log:  # it was only waiting
                self._log.append(self._log.pop(self._log.index(moved)))
                self._moved = moved
        elif moved.is_trained_on or not self._has_trained:
            self._streaks.age(moved)
        moved.cursor = moved.place.cursor
        self._move(moved)
        self._fed = [*(each for each in self._fed if each is not moved and each.place), moved]
        if self.restored and moved is self.restored.taker and moved.given == 1:
            self.restored.note_draws(loader)

    def finish(self, finished: Pass, loader: Any) -> None:
        """Note that a pass has no more batches."""
        finished.has_run_out = True
        self._move(finished)
        if finished.trained_to < finished.given or starts_long(finished.steps):
            self._dropped = finished, finished.place, 0  # a step may be under way
        self._close(finished, loader)
        self.check(finished)

    def drop(self, dropped: Pass, loader: Any) -> None:
        """Note that a pass's iterator is gone."""
        if dropped in self._open:
            self._credit_training()
            if dropped is self._moved:
                self._dropped = dropped, dropped.place, id(sys.exception())
            self._close(dropped, loader)

    def _move(self, moved: Pass) -> None:
        self._dropped = None
        if moved is not self._moved:
            moved.has_come_back, self._moved = True, moved
            if moved in self._log:
                del self._log[self._log.index(moved) + 1 :]
        if self._open[-1:] != [moved]:
            self._open = [*(each for each in self._open if each is not moved), moved]

    def _close(self, closed: Pass, loader: Any) -> None:
        self._open = [each for each in self._open if each is not closed]
        closed.place = self._is_cycled = None
        self._ended_at = passes_run[0]
        if self.restored and closed is self.restored.taker:
            self.restored.note_draws(loader)

    def _credit_training(self) -> None:
        """Put any backward pass down to the last batch, or to the loop around a look at it."""
        if self._passes_run != passes_run[0] and self._fed:
            trained = max(reversed(self._fed), key=_likeness_to_a_loop)
            if trained.place is not None:
                first, *later = *trained.steps, trained.given - trained.trained_to
                trained.steps = [first, max(later)] if later else [first]
            # A validation pass is followed by backward passes too, but only once it has run out.
            if not trained.has_run_out or trained.is_resumed:
                if not self._has_trained:  # then no earlier pass was a loop
                    self._offset = self._epoch or 0
                trained.trained_to, self._has_trained = trained.given, True
                self._streaks.age(trained)
            self._fed = []
        self._passes_run = passes_run[0]

    def _review(self, loader: Any, site: Site | None) -> None:
        """Take the restored state back from a look, before a pass at `site` or else a save."""
        self._credit_training()
        if (restored := self.restored) is None:
            return
        restored.leave_looks()
        if (taker := restored.taker) is None:
            return
        if restored.was_a_look(taker, site):
            restored.take_back(taker, loader)
            taker.is_taken_back = True
            self._log, self._open, self._fed, self._dropped = [], [], [], None
            self._is_cycled = restored.reading.is_cycled
            self._streaks = _streaks_of(restored.reading)
        elif site and (taker.given or taker.place is None):
            self.restored = None

    def _going_on(self, save: Save, loader: Any) -> tuple[Pass | None, Any, dict[str, Any]]:
        """The pass that a new run finishes, its place, and what a `Reading` notes of it."""
        current, place = None, None
        notes: dict[str, Any] = {}
        if used := save.in_use(self._open, self._log, self._history_before(None)):
            held, kin = used[-1], self._streaks.passes()
            is_over, notes = save.judge(held, kin, self._history_before(held), loader)
            if not is_over:
                current, place = held, held.place
            elif held.left_at is None:
                held.left_at = held.cursor
        elif self._dropped:
            dropped, its_place, handled_then = self._dropped
            before = self._history_before(dropped)
            if (
                self._ended_at != passes_run[0] and save.follows_a_short_step(dropped, before)
                if dropped.has_run_out
                else save.follows_a_break(dropped, before, handled_then)
            ):
                current, place = dropped, its_place
                if dropped.has_an_unused_batch:
                    place = place.one_batch_back()
        return current, place, notes | {"refusal": cause_of_refusal(current, used[:-1])}

    def _history_before(self, current: Pass | None) -> History:
        earlier = self._log[: self._log.index(current)] if current in self._log else self._log
        history = functools.reduce(History.after, earlier, self._history)
        return history if current is None else history.before(current)

    def _has_cycle(self, history: History) -> bool:
        # The search reads the whole heap. A cycle shows by training that follows its pass's end.
        is_settled = history.is_trained_on and history.loops > 1 and self._ended_at == passes_run[0]
        if self._is_cycled is None and not is_settled:
            self._is_cycled = has_wrapped_cycle(history.longest)
        return bool(self._is_cycled)


def _new_passes() -> Passes:
    """Pickled loaders name this function, so its place must stay as it is."""
    return Passes(Site())


def _streaks_of(reading: Reading) -> Streaks:
    return Streaks(reading.looks, has_looped=reading.history.loop is not None)


def _likeness_to_a_loop(one: Pass) -> tuple[bool, bool]:
    return one.place is not None, one.cursor > 1 or not one.is_by_next
