"""Telling which of a loader's passes, if any, the training loop is in."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from types import FrameType
from typing import Any

from ctorch.frontend.autograd.differentiate import passes_run
from ctorch.utils.data._guesses import Guesses, warn_of_an_early_look
from ctorch.utils.data._history import History, Pass, Reading
from ctorch.utils.data._looks import Restored
from ctorch.utils.data._manners import FOR, NEXT, has_wrapped_cycle, is_in_a_cycle

_LONGEST_LOG = 16


class Passes:
    """A pass is open until it has no more batches or its iterator is dropped, as by `break`."""

    def __init__(self) -> None:
        self.restored: Restored | None = None
        self._made = 0  # how many iterators the script has read
        self._epoch = 0  # that of the last save
        self._history = History()
        self._log: list[Pass] = []  # those since `_history`, but for the ones inside another
        self._open: list[Pass] = []  # the one that moved last comes last
        self._moved: Pass | None = None
        self._fed: list[Pass] = []  # those that have given a batch since the last backward pass
        self._passes_run = passes_run[0]
        self._dropped: tuple[Pass, Any, int] | None = None  # with its place, and the exception then
        self._is_cycled: bool | None = False  # None if a pass has ended since the last search
        self._ended_at = -1  # `passes_run` when one of this loader's passes last ended
        self._is_taken_back = self._refuses_cycles = False
        self._guesses = Guesses()

    def restore(self, state: Mapping[str, Any], place: int | None) -> Passes:
        """The passes that follow `state`, whose own, if it has one, had given `place` batches."""
        new = Passes()
        new._made, new.restored = self._made, Restored(state, place, self._made)
        reading = new.restored.reading
        new._history, new._is_cycled = reading.history, reading.is_cycled
        new._refuses_cycles = bool(place) or reading.is_cycled
        new._guesses.place = place if reading.is_guessed else None
        return new

    def save(self, loader: Any, epoch: int | None, step: int) -> tuple[Any, dict[str, Any]]:
        """For a checkpoint with these counts: the place of the pass to finish, and the reading."""
        self._settle()
        self._epoch = epoch or 0
        if self.restored and self.restored.taker is None:
            return None, asdict(self.restored.reading)
        current, place, is_over, is_guessed = None, None, False, False
        if used := self._in_use():
            is_over, is_guessed = self._is_over(used[-1], loader, epoch)
            if not is_over:
                current, place = used[-1], used[-1].place
        elif self._dropped and self._was_left_to_save(epoch, step):
            current, place, _ = self._dropped
        history = self._history_before(current)
        # The search reads the whole heap. A cycle shows by training that follows its pass's end.
        is_settled = history.is_trained_on and history.loops > 1 and self._ended_at == passes_run[0]
        if current is None and self._is_cycled is None and not is_settled:
            self._is_cycled = has_wrapped_cycle(history.longest)
        is_cycled = is_over or (current is None and bool(self._is_cycled))
        is_shared = any(each.has_come_back for each in used[:-1])
        manner, site = (current.manner, current.site) if current else (None, None)
        return place, asdict(Reading(history, manner, site, is_guessed, is_cycled, is_shared))

    def undo_look(self, loader: Any, *, unless_open: bool = False) -> None:
        """Restore `loader`, whose passes these are, once more if all that followed was a look."""
        self._settle()
        restored = self.restored
        if restored is None or restored.taker is None:
            return
        is_open = restored.taker in self._open
        if is_open and unless_open and not restored.has_stand_in:
            return
        if restored.was_a_look(is_open=is_open):
            restored.undo_draws()
            self.restored, self._is_taken_back = None, True
            loader.load_state_dict(restored.state)
            if restored.place is None and restored.taker.given:
                loader._passes._guesses.look = restored.taker.manner

    def prepare(self, loader: Any) -> None:
        """Get `loader`, whose passes these are, ready to open one."""
        if self.restored is None or self.restored.taker:
            self.restored = None
        else:
            self.restored.begin(loader)

    def open(self, place: Any) -> Pass:
        """Note that a pass has begun, or has been taken up again."""
        opened = Pass(place, None, place.cursor, place.cursor, (self._epoch or -1, 0))
        if self.restored:
            self.restored.taker = opened
            opened.is_resumed = self.restored.place is not None
            opened.manner, opened.site = self.restored.reading.manner, self.restored.reading.site
        for each in self._open:
            each.was_held = True
        self._log.append(opened)
        if len(self._log) > _LONGEST_LOG:
            self._history = self._history.after(self._log.pop(0))
        self._moved = opened
        self._move(opened)
        return opened

    def begin_reading(self, one: Pass, batches: Iterator[Any], caller: FrameType) -> None:
        """Note the first read of a pass's iterator `batches`, which `caller` makes."""
        self._made += 1
        if one.is_resumed and any(each.given for each in self._log):
            warn_of_an_early_look()
        earlier = (each for each in self._log if each.given or each.place is None)
        self._refuses_cycles = self._refuses_cycles and not any(map(self._history.is_loop, earlier))
        if self._refuses_cycles and is_in_a_cycle(batches, caller):
            raise RuntimeError(
                "DataLoader: itertools.cycle repeats its own copies of the batches, which the "
                "restored state lacks. Use a generator that runs `while True: yield from loader`, "
                "or restore without the loader"
            )

    def check(self) -> None:
        """Raise if a further batch would not go on as the saved run did."""
        if self._is_taken_back:
            raise RuntimeError(
                "DataLoader: this iterator's pass has gone to a newer one, which was made after "
                "the restore and before any training on this one. Look at the data before the "
                "loop, or after its first backward pass"
            )
        self._settle()

    def advance(self, moved: Pass) -> None:
        """Note that a pass has given a batch."""
        moved.cursor = moved.place.cursor
        self._move(moved)
        self._fed = [*(each for each in self._fed if each is not moved and each.place), moved]
        if moved.given == 2 and moved is self._log[-1] and self._history.is_loop(moved):
            self._guesses.check(self._history, self._log[:-1])

    def finish(self, finished: Pass) -> None:
        """Note that a pass has no more batches."""
        finished.has_run_out = True
        self._move(finished)
        if finished.trained_to < finished.given and (finished.is_trained_on or finished.is_resumed):
            self._dropped = finished, finished.place, 0  # a step may be under way
        self._close(finished)

    def drop(self, dropped: Pass) -> None:
        """Note that a pass's iterator is gone."""
        if dropped in self._open:
            self._credit_training()
            if dropped is self._moved:
                self._dropped = dropped, dropped.place, id(sys.exception())
            self._close(dropped)

    def _move(self, moved: Pass) -> None:
        self._dropped = None
        if moved is not self._moved:
            moved.has_come_back, self._moved = True, moved
            if moved in self._log:
                del self._log[self._log.index(moved) + 1 :]
        if self._open[-1:] != [moved]:
            self._open = [*(each for each in self._open if each is not moved), moved]
        if self.restored:
            self.restored.note_draws()

    def _close(self, closed: Pass) -> None:
        self._open = [each for each in self._open if each is not closed]
        closed.place = self._is_cycled = None
        self._ended_at = passes_run[0]

    def _credit_training(self) -> None:
        """Put any backward pass down to the last batch, or to the loop around a look at it."""
        if self._passes_run != passes_run[0] and self._fed:
            trained = max(reversed(self._fed), key=_likeness_to_a_loop)
            if trained.place is not None:
                trained.stride = max(trained.stride, trained.given - trained.trained_to)
            # A validation pass is followed by backward passes too, but only once it has run out.
            if not trained.has_run_out or self.restored:
                trained.trained_to = trained.given
            self._fed = []
        self._passes_run = passes_run[0]

    def _settle(self) -> None:
        self._credit_training()
        if self.restored and self.restored.is_the_loop():
            restored, self.restored = self.restored, None
            if restored.has_stand_in:
                raise RuntimeError(
                    "DataLoader: the saved pass had no batch left, and this loop got a new one in "
                    "place of a look at the data that the saved run made before its loop. Make "
                    "that look in a resumed run too, before the restore"
                )

    def _history_before(self, current: Pass | None) -> History:
        earlier = self._log[: self._log.index(current)] if current in self._log else self._log
        history = functools.reduce(History.after, earlier, self._history)
        return history if current is None else history.before(current)

    def _in_use(self) -> list[Pass]:
        """The open passes that are more than held in a variable. The loop's comes last."""
        history = self._history_before(None)

        def is_in_use(one: Pass) -> bool:
            if one.has_come_back:
                return True
            is_loop, by_next = history.is_loop(one), one.manner == NEXT
            later = self._log[self._log.index(one) + 1 :] if one in self._log else self._log
            if any(map(history.is_loop, later)):
                return is_loop and not (by_next and history.is_trained_on) and one in self._log
            return is_loop or not by_next or history.manner in (NEXT, None)

        return sorted(filter(is_in_use, self._open), key=history.is_loop)

    def _is_over(self, held: Pass, loader: Any, epoch: int | None) -> tuple[bool, bool]:
        """Whether an open pass's epoch has ended, and whether that answer is a guess."""
        if held.first_save[0] != self._epoch:
            held.first_save = self._epoch, held.cursor
        if held.manner == FOR or held.first_save[1] < held.cursor or not held.cursor:
            return False, False
        history, by_next = self._history_before(held), held.manner == NEXT
        is_counted = self._epoch > history.loops
        if history.cut is not None:
            is_over = held.cursor == history.cut and (is_counted or (by_next and not epoch))
            return is_over, is_over or (is_counted and not history.cut)
        is_spent = by_next and held.cursor == operator.length_hint(loader)
        return is_counted and is_spent, is_counted or (by_next and epoch is None)

    def _was_left_to_save(self, epoch: int | None, step: int) -> bool:
        """Whether the caller's counts name this very place, or an exception is being handled."""
        assert self._dropped is not None
        dropped, _, handled_then = self._dropped
        history = self._history_before(dropped)
        if dropped.has_run_out:  # in gathering a last, short step, which has since been made
            its_epoch = min(history.loops, history.completed[0]), dropped.first_save[0]
            return self._ended_at != passes_run[0] and epoch in its_epoch
        if sys.exception() is not None and id(sys.exception()) != handled_then:
            return True
        if dropped.manner == NEXT and dropped.cursor == 1:  # a pass for each step
            return False
        passes, batches = history.completed
        return step > 0 and step == batches + dropped.cursor and epoch in (None, 0, passes)


def _likeness_to_a_loop(one: Pass) -> tuple[bool, bool]:
    return one.place is not None, one.given > 1 or one.manner != NEXT
