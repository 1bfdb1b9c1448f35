"""A look at the data that the saved run has made already, and that a new run makes again."""

from __future__ import annotations

from typing import Any, Self

from ctorch.frontend.autograd.differentiate import passes_run
from ctorch.utils.data._holdings import GLOBAL_GENERATORS, Snapshot
from ctorch.utils.data._resuming.sites import Site
from ctorch.utils.data._resuming.streaks import Streak


class Repeat:
    """What the samplers and generators hold for the looks of one streak, apart from the run."""

    def __init__(self, streak: Streak) -> None:
        self.streak, self.times_left = streak, streak.times
        self._own: Snapshot = {"generators": streak.generators}
        self._put_aside: tuple[Any, Snapshot] | None = None  # a loader, and what the run had in it

    def enter(self, loader: Any) -> None:
        """Put the run's state aside, and go on from the look's own."""
        if self._put_aside is None:
            holdings = loader._holdings(GLOBAL_GENERATORS)
            self._put_aside = loader, holdings.capture()
            holdings.restore(self._own)

    def leave(self) -> None:
        """Give the run its state back."""
        if self._put_aside is not None:
            (loader, state), self._put_aside = self._put_aside, None
            holdings = loader._holdings(GLOBAL_GENERATORS)
            self._own = holdings.capture()
            holdings.restore(state)


class RepeatedLook:
    """Gives the batches that the saved run's look got, and leaves no trace."""

    def __init__(self, loader: Any, repeat: Repeat) -> None:
        self._loader, self._repeat = loader._apart(), repeat
        self._passes_run: int | None = None  # at the last read
        repeat.times_left -= 1
        repeat.enter(self._loader)
        try:
            self._batches = self._loader._open_pass()
        finally:
            repeat.leave()

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if (
            self._passes_run not in (None, passes_run[0])
            and not self._repeat.streak.visit.is_trained_on
        ):
            raise RuntimeError(
                "DataLoader: this loop trains on a pass that the saved run only looked at. Resume "
                "with the lines that read the loader as they were, or restore without the loader"
            )
        self._passes_run = passes_run[0]
        # A loop keeps the look's state until it ends, since a change costs as much as a save.
        stays = not Site(skip=1).is_call_of_next
        self._repeat.enter(self._loader)
        try:
            return next(self._batches)
        except StopIteration:
            stays = False
            raise
        finally:
            if not stays:
                self._repeat.leave()

    def __del__(self) -> None:
        self._repeat.leave()
