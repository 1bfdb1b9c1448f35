"""Telling which of a loader's passes, if any, the training loop is in."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Generic, Protocol, TypeVar

from ctorch.frontend.autograd.differentiate import passes_run
from ctorch.utils.data._looks import Restored
from ctorch.utils.data._sites import Site, cycle_over, is_cycling


class _Counted(Protocol):
    cursor: int  # the number of batches given
    site: Site | None  # where it was opened


_Pass = TypeVar("_Pass", bound=_Counted)


class Passes(Generic[_Pass]):
    """A pass is open until it has no more batches or its iterator is dropped, as by `break`.

    `saved` is an earlier `state_dict()`, and `restored` waits for the loop that saved it.
    """

    def __init__(
        self, saved: Mapping[str, Any] | None = None, restored: Restored | None = None
    ) -> None:
        saved = saved or {}
        readers = saved.get("readers", {})
        # The number of passes that ran to their end, and of their batches.
        self._completed: tuple[int, int] = saved.get("completed", (0, 0))
        # By their names: the sites that opened passes, those that trained on them, and the loop's.
        self._readers: set[int] = set(readers.get("all", ()))
        self._trained: set[int] = set(readers.get("trained", ()))
        self._loop: int | None = readers.get("loop")
        self._last: tuple[int, int] | None = None  # the last batch's site, and `passes_run` then
        self._open: list[_Pass] = []  # the one that gave a batch last comes last
        self._dropped: _Pass | None = None
        self._handled_then = 0
        self._cycle: int | None = None
        self._refuses_cycle = restored is not None and restored.is_cycled
        self.restored = restored

    def state_dict(self, current: _Pass | None) -> dict[str, Any]:
        """What a state that is taken in the pass `current` says of the others."""
        self._note_training()
        last_loop = None if self._trained else self._loop
        readers = {
            "all": sorted(self._readers),
            "trained": sorted(self._trained),
            "loop": current.site.name if current and current.site else last_loop,
            "is_cycled": is_cycling(self._cycle),
        }
        return {"completed": self._completed, "readers": readers}

    def prepare(self, loader: Any, site: Site) -> None:
        """Get `loader`, whose passes these are, ready to open one for `site`."""
        self._note_training()
        self.undo_look(loader, site)
        passes = loader._passes
        passes._readers.add(site.name)
        if (restored := passes.restored) is None:
            return
        if restored.is_loop(site) or restored.was_the_loop():
            passes.restored = None
            return
        restored.begin(site)
        if restored.is_aside:
            loader._forget_saved_pass()

    def undo_look(self, loader: Any, site: Site | None = None) -> None:
        """Restore `loader` once more, if all that followed its restore was a look."""
        restored = self.restored
        if restored is not None and restored.was_a_look(site, bool(self._open)):
            restored.undo_draws()
            loader._restore(restored.state, restored.site)
            loader._passes._readers |= self._readers
            self.restored = None

    def first_batch(self, begun: _Pass, batches: Iterator[Any], loader: Iterable[Any]) -> Any:
        """The next of `batches`, the iterator of `begun`, which has given none yet."""
        site = begun.site
        assert site is not None
        if self._refuses_cycle and site.mentions_cycle and cycle_over(batches):
            raise RuntimeError(
                "DataLoader: itertools.cycle repeats its own copies of the batches, which no state "
                "holds, so it cannot be resumed. Use a generator that runs `while True: yield from "
                "loader`, or restore without the loader"
            )
        try:
            return next(batches)
        except StopIteration:
            restored = self.restored
            if restored is None or not site.takes_one_batch():
                raise
        # The state was taken after the pass's last batch, and a look still wants one.
        self.restored = None
        try:
            return next(iter(loader))
        finally:
            self.restored, restored.is_aside = restored, True
            restored.note()

    def advance(self, moved: _Pass, batches: int) -> None:
        """Note that a pass has begun, or has given more `batches`."""
        self._dropped = None
        if batches and moved.site is not None:
            self._note_training()
            self._last = moved.site.name, passes_run[0]
            if moved.cursor > 1 or self._loop is None:
                self._loop = moved.site.name
        # A pass that stands at its first batch while another moves on was only a look.
        most = 1 if moved.cursor > 1 else -1
        others = [each for each in self._open if each is not moved and each.cursor > most]
        self._open = [*others, moved]
        if self.restored is not None:
            is_overtaken = batches and moved.site is not self.restored.reader
            if is_overtaken or self.restored.was_the_loop():
                self.restored = None
            else:
                self.restored.note(batches=batches)
        if batches and self.restored is None:
            self._refuses_cycle = False

    def finish(self, finished: _Pass, batches: Iterator[Any]) -> None:
        """Note that a pass, whose iterator is `batches`, has no more."""
        self._open = [each for each in self._open if each is not finished and each.cursor > 1]
        self._completed = self._completed[0] + 1, self._completed[1] + finished.cursor
        if finished.site is not None and finished.site.mentions_cycle:
            self._cycle = cycle_over(batches) or self._cycle
        if self.restored is None:
            self._refuses_cycle = False
        else:
            self.restored.note(has_ended=True)

    def drop(self, dropped: _Pass) -> None:
        """Note that a pass's iterator is gone."""
        if any(each is dropped for each in self._open):
            self._open = [each for each in self._open if each is not dropped]
            self._dropped, self._handled_then = dropped, id(sys.exception())

    def current(self, epoch: int, step: int) -> _Pass | None:
        """The pass that a run saved now, at `epoch` and `step`, has yet to finish."""
        left = self._dropped
        if self._open:
            left = max(reversed(self._open), key=lambda each: each.cursor > 1)
            # At the end of an epoch, an iterator that the next one replaces is as good as gone.
            if not (epoch and left.site and left.site.is_run_again_after(Site(sys._getframe()))):
                return left
        if left is None:
            return None
        # The loop was left in order to save, not to end the epoch, if an exception is being
        # handled or if the caller's counts name this very place.
        is_interrupted = sys.exception() is not None and id(sys.exception()) != self._handled_then
        passes, batches = self._completed
        is_named = step > 0 and step == batches + left.cursor and epoch in (0, passes)
        return left if is_interrupted or is_named else None

    def _note_training(self) -> None:
        if self._last is not None and self._last[1] != passes_run[0]:
            self._trained.add(self._last[0])
