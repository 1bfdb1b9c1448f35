"""Telling which of a loader's passes, if any, the training loop is in."""

from __future__ import annotations

import gc
import itertools
import sys
from collections.abc import Iterator, Mapping
from typing import Any, Generic, Protocol, TypeVar

from ctorch.frontend.autograd.differentiate import passes_run
from ctorch.utils.data._looks import Restored


class _Counted(Protocol):
    cursor: int  # the number of batches given


_Pass = TypeVar("_Pass", bound=_Counted)


class Passes(Generic[_Pass]):
    """A pass is open until it has no more batches or its iterator is dropped, as by `break`.

    `saved` is a loader's restored state, whose pass, if it has one, had given `place` batches.
    """

    def __init__(self, saved: Mapping[str, Any] | None = None, place: int | None = None) -> None:
        saved = saved or {}
        # The number of passes that ran to their end, and of their batches.
        self._completed: tuple[int, int] = saved.get("completed", (0, 0))
        self._is_trained_on: bool = saved.get("is_trained_on", False)
        self._looks_between: bool = saved.get("looks_between", False)
        self._last_batch: int | None = None  # `passes_run` then
        self._newest_start: int | None = None  # `passes_run` at the newest pass's first batch
        self._open: list[_Pass] = []  # the one that gave a batch last comes last
        self._dropped: _Pass | None = None
        self._handled_then = 0
        self._is_taken_back = False
        self._is_partial = bool(place)
        # Between passes, the looks of a run that makes them in every epoch are due again.
        keeps = place is not None or (self._is_trained_on and not self._looks_between)
        self.restored = Restored(saved, place) if keeps else None

    def state_dict(self) -> dict[str, Any]:
        """What a loader's state says of its earlier passes."""
        self._note_training()
        return {
            "completed": self._completed,
            "is_trained_on": self._is_trained_on,
            "looks_between": self._looks_between,
        }

    def prepare(self, loader: Any) -> None:
        """Get `loader`, whose passes these are, ready to open one."""
        self._note_training()
        if self._is_trained_on and self._newest_start == passes_run[0]:
            self._looks_between = True
        self._newest_start = None
        self.undo_look(loader)
        passes = loader._passes
        if passes.restored is not None and passes.restored.is_taken:
            passes.restored = None
        elif passes.restored is not None:
            passes.restored.begin()

    def undo_look(self, loader: Any, *, unless_open: bool = False) -> None:
        """Restore `loader` once more, if all that followed its restore was a look."""
        restored = self.restored
        if restored is not None and restored.was_a_look() and not (unless_open and self._open):
            restored.undo_draws()
            self.restored, self._is_taken_back = None, True
            loader.load_state_dict(restored.state)

    def check(self, batches: Iterator[Any]) -> None:
        """Raise if the iterator `batches` would not go on as the saved run did."""
        if self._is_taken_back:
            raise RuntimeError(
                "DataLoader: this iterator's pass has gone to a newer one, which was made after "
                "the restore and before any training on this one. Look at the data before the "
                "loop, or after its first backward pass"
            )
        if self._is_partial:
            if any(type(each) is itertools.cycle for each in gc.get_referrers(batches)):
                raise RuntimeError(
                    "DataLoader: itertools.cycle would repeat only the rest of the saved pass. Use "
                    "a generator that runs `while True: yield from loader`, or restore without "
                    "the loader"
                )
            self._is_partial = False

    def advance(self, moved: _Pass, batches: int) -> None:
        """Note that a pass has begun, or has given more `batches`."""
        self._dropped = None
        if batches:
            self._note_training()
            self._last_batch = passes_run[0]
            if moved.cursor == 1:
                self._newest_start = passes_run[0]
        # A pass that stands at its first batch while another moves on was only a look.
        most = 1 if moved.cursor > 1 else -1
        others = [each for each in self._open if each is not moved and each.cursor > most]
        self._open = [*others, moved]
        if self.restored is not None and self.restored.is_the_loop():
            self.restored = None
        elif self.restored is not None:
            self.restored.note(batches=batches)

    def finish(self, finished: _Pass) -> None:
        """Note that a pass has no more batches."""
        self._open = [each for each in self._open if each is not finished and each.cursor > 1]
        self._completed = self._completed[0] + 1, self._completed[1] + finished.cursor
        if self.restored is not None:
            self.restored.note(has_ended=True)

    def drop(self, dropped: _Pass) -> None:
        """Note that a pass's iterator is gone."""
        self._is_partial = False
        if any(each is dropped for each in self._open):
            self._open = [each for each in self._open if each is not dropped]
            self._dropped, self._handled_then = dropped, id(sys.exception())

    def current(self, epoch: int, step: int) -> _Pass | None:
        """The pass that a run saved now, at `epoch` and `step`, has yet to finish."""
        if self._open:
            return max(reversed(self._open), key=lambda each: each.cursor > 1)
        if self._dropped is None:
            return None
        # The loop was left in order to save, not to end the epoch, if an exception is being
        # handled or if the caller's counts name this very place.
        is_interrupted = sys.exception() is not None and id(sys.exception()) != self._handled_then
        passes, batches = self._completed
        is_named = step > 0 and step == batches + self._dropped.cursor and epoch in (0, passes)
        return self._dropped if is_interrupted or is_named else None

    def _note_training(self) -> None:
        if self._last_batch not in (None, passes_run[0]):
            self._is_trained_on = True
