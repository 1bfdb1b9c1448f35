"""Telling which of a loader's passes, if any, the training loop is in."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any, Generic, Protocol, TypeVar

from ctorch.utils.data._looks import Restored, reader_at


class _Counted(Protocol):
    cursor: int  # the number of batches given
    reader: int | None


_Pass = TypeVar("_Pass", bound=_Counted)


class Passes(Generic[_Pass]):
    """A pass is open until it has no more batches or its iterator is dropped, as by `break`.

    `completed` counts the passes that ran to their end, and their batches. `restored` goes
    with the next pass to begin, which takes up a saved one.
    """

    __slots__ = (
        "completed",
        "_open",
        "_dropped",
        "_handled_then",
        "_restored",
        "_resumed",
        "_look",
    )

    def __init__(
        self, completed: tuple[int, int] = (0, 0), restored: Restored | None = None
    ) -> None:
        self.completed = completed
        self._open: list[_Pass] = []  # the one that gave a batch last comes last
        self._dropped: _Pass | None = None
        self._handled_then = 0
        self._restored = restored
        self._resumed: _Pass | None = None
        self._look: Restored | None = None

    def prepare(self, loader: Any, frame: FrameType) -> None:
        """Get `loader`, whose passes these are, ready to begin one for `frame`."""
        look = self._look
        if look is not None and look.looker == reader_at(frame) and not look.was_trained_on():
            self._restored, self._resumed = look, None  # a line that looks again wants a new batch
            return
        self.undo_look(loader)
        if (restored := loader._passes._restored) is not None:
            restored.begin()

    def first_batch(
        self, begun: _Pass, batches: Iterator[Any], loader: Iterable[Any], frame: FrameType
    ) -> Any:
        """The next of `batches`, the iterator of `begun`, which `frame` is the first to ask."""
        begun.reader = reader_at(frame)
        restored = self._restored if begun is self._resumed else None
        self._restored = None
        if restored is None or restored.reader in (None, begun.reader):
            return next(batches)
        batch = restored.look(batches, loader, frame)
        self._look = restored  # until any pass moves
        return batch

    def undo_look(self, loader: Any, *, unless_open: bool = False) -> None:
        """Restore `loader` once more, if all that followed its restore was a look at one batch."""
        look = self._look
        if look is not None and not look.was_trained_on() and not (unless_open and self._open):
            look.undo_draws()
            loader.load_state_dict(look.state)

    def advance(self, moved: _Pass) -> None:
        """Note that a pass has begun or given a batch."""
        self._dropped = self._look = None
        if self._restored is not None and self._resumed is None:
            self._resumed = moved
        # A pass that stands at its first batch while another moves on was only a look.
        most = 1 if moved.cursor > 1 else -1
        others = [each for each in self._open if each is not moved and each.cursor > most]
        self._open = [*others, moved]

    def finish(self, finished: _Pass) -> None:
        """Note that a pass has no more batches."""
        self._look = None
        self._open = [each for each in self._open if each is not finished and each.cursor > 1]
        self.completed = self.completed[0] + 1, self.completed[1] + finished.cursor

    def drop(self, dropped: _Pass) -> None:
        """Note that a pass's iterator is gone."""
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
        passes, batches = self.completed
        is_named = step > 0 and step == batches + self._dropped.cursor and epoch in (0, passes)
        return self._dropped if is_interrupted or is_named else None
