"""Keeping a restored state for the training loop, whatever looks at the data first."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from ctorch.utils.data._history import Pass, Reading
from ctorch.utils.data._holdings import GLOBAL_GENERATORS, State, read_state, write_state
from ctorch.utils.data._manners import NEXT, WRAPPED


class Restored:
    """A loader's `state`, from its restore until a pass proves to be the loop.

    `place` is the number of batches that the saved pass, if there is one, had given. `made` is the
    number of passes that the script has made so far, of those that the saved one began with.
    """

    def __init__(self, state: Mapping[str, Any], place: int | None, made: int) -> None:
        self.state, self.place, self.reading = state, place, Reading.of(state)
        self.taker: Pass | None = None
        self.has_stand_in = False  # whether the taker got a new pass, the saved one being empty
        self._history = history = self.reading.history
        self._manner = history.manner if place is None else self.reading.manner  # the loop's
        self._due = history.manners[made : history.opening][:1]  # the look to expect next
        # Looks that start each epoch belong to the run, and follow those that start the script.
        each_epoch = max(history.widest_gap - history.gap, 0)
        self._keeps_looks = place is None and (
            made >= history.opening - each_epoch
            if history.widest_gap
            else not history.is_trained_on and history.loops < 2
        )
        # Whether the script, but none of its epochs, began by training on a batch from `next`.
        trained = history.manners[history.opening :]
        self._has_trial = NEXT in trained[:1] and NEXT not in trained[1:]
        self._before = self._after = _global_states()

    def begin(self, loader: Any) -> None:
        """Note that an iterator of `loader` is about to take the state, if that can go on."""
        if self.reading.is_shared:
            raise RuntimeError(
                "DataLoader: the saved run was reading two iterators of this loader in turn, and a "
                "state holds one. Give each its own loader, or restore without the loader"
            )
        is_persistent = getattr(getattr(loader, "loader", loader), "persistent_workers", False)
        if is_persistent and self.place is None and self.reading.is_guessed:
            warnings.warn(
                "DataLoader: the saved run's last iterator still held persistent workers, so what "
                "they draw will differ. Delete its variable before an epoch's checkpoint",
                stacklevel=5,
            )
        self._before = _global_states()

    def note_draws(self) -> None:
        """Note that the taker has moved."""
        self._after = _global_states()

    def is_the_loop(self) -> bool:
        """Whether the taker is trained on or, if the saved run never was, is past one batch."""
        if (taker := self.taker) is None:
            return False
        if taker.is_trained_on:  # a single batch by `next` only tries the gradients out
            may_try = self.place is not None or self._has_trial
            return taker.given > 1 or not (may_try and self._is_stray(taker))
        return not self._history.is_trained_on and taker.given + taker.has_run_out > 1

    def was_a_look(self, *, is_open: bool) -> bool:
        """Whether to take the state back from its taker, now that the script has moved on."""
        taker = self.taker
        if taker is None or self.is_the_loop():
            return False
        if not taker.given:  # a loop with no steps left of its pass reads nothing
            return self.place is None and self.reading.is_guessed
        if self._keeps_looks:
            return False
        if self.has_stand_in or taker.manner != self._manner or taker.manner in self._due:
            return True
        # If it is open, it is a running loop with a look inside, or its variable is being replaced.
        return not (is_open or self._ends_an_epoch(taker))

    def expects_a_look(self) -> bool:
        """Whether the taker, which has found the saved pass empty, is not the loop."""
        taker = self.taker
        if taker is None or taker.given or not self.place or self.has_stand_in:
            return False
        is_at_a_look = taker.site in self._history.sites[: self._history.opening]
        if is_at_a_look != (taker.site == self.reading.site):  # neither holds in an edited script
            return is_at_a_look
        return taker.manner in self._due or self._is_stray(taker)

    def undo_draws(self) -> None:
        """Take back the look's draws from each global generator that has not been used since."""
        if self.taker and self.taker.has_run_out and self.taker.start:
            warnings.warn(
                "DataLoader: a pass between the restore and the training loop got only the rest of "
                "the saved pass. If it needs all the data, move it before the restore",
                stacklevel=5,
            )
        for name, state in _global_states().items():
            if state == self._after[name]:
                write_state(GLOBAL_GENERATORS[name], self._before[name])
            elif name == "ctorch" and _is_shifted(self._before[name], self._after[name], state):
                warnings.warn(
                    "DataLoader: a look at the data after the restore drew random numbers, and "
                    "other code has drawn since, so this run differs from the unbroken one. Move "
                    "the look before the restore",
                    stacklevel=5,
                )

    def _is_stray(self, taker: Pass) -> bool:
        return taker.manner == NEXT and self._manner not in (NEXT, None)

    def _ends_an_epoch(self, taker: Pass) -> bool:
        """Whether the taker got an epoch's last batches, which `zip` or a partial step discards."""
        if taker.given > self._history.stride or self.place is None:
            return False
        if taker.has_run_out or self._history.cut is not None:
            return taker.has_run_out or taker.cursor == self._history.cut
        return taker.manner == WRAPPED or not (taker.manner == NEXT or self._history.is_trained_on)


def _global_states() -> dict[str, State]:
    return {name: read_state(each) for name, each in GLOBAL_GENERATORS.items()}


def _is_shifted(before: State, after: State, present: State) -> bool:
    """Whether a generator of ctorch has drawn twice, and has not been seeded anew."""
    return before[:-1] == present[:-1] and before[-1] < after[-1] < present[-1]
