"""Keeping a restored state for the loop that saved it, whatever reads the loader first."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from ctorch.frontend.autograd.differentiate import passes_run
from ctorch.utils.data._holdings import GLOBAL_GENERATORS, State, read_state, write_state
from ctorch.utils.data._sites import Site


class Restored:
    """A loader's `state`, from its restore at `site` until its loop begins.

    A pass that another line opens meanwhile is on trial. If it proves to be a look, the state is
    restored once more. `place` is the number of batches that the saved pass, if any, had given.
    """

    def __init__(self, state: Mapping[str, Any], place: int | None, site: Site) -> None:
        self.state, self.place, self.site = state, place, site
        readers = state.get("readers", {})
        self._trained = set(readers.get("trained", ()))
        self._loops = {readers.get("loop"), *self._trained}
        self._known = set(readers.get("all", ()))
        self.is_cycled = bool(place or readers.get("is_cycled"))
        self.reader: Site | None = None  # of the pass on trial
        self.is_aside = False  # whether that is a new pass, and not the saved one
        self._batches, self._has_ended, self._passes_run = 0, False, 0
        self._before = self._after = _global_states()

    def is_loop(self, site: Site) -> bool:
        """Whether `site` opened the saved pass, or any that the saved run trained on."""
        return site.name in self._loops

    def begin(self, site: Site) -> None:
        """Put the pass that `site` opens on trial."""
        present = _global_states()
        self._before = {
            name: self._before[name] if state == self._after[name] else state
            for name, state in present.items()
        }
        self._after, self.reader, self._passes_run = present, site, passes_run[0]
        self.is_aside = self.place is not None and bool(self._trained) and site.name in self._known
        self._batches, self._has_ended = 0, False

    def note(self, *, batches: int = 0, has_ended: bool = False) -> None:
        """Note that the pass on trial has begun, given more `batches`, or run out."""
        if self.is_aside and batches and passes_run[0] != self._passes_run:
            raise RuntimeError(
                "DataLoader: this loop trains, but in the saved run its line only looked at the "
                "data, so it did not get the saved pass. Restore just before this loop, from a "
                "line of its own such as `batches = iter(loader)`"
            )
        self._after = _global_states()
        self._batches += batches
        self._has_ended |= has_ended

    def was_the_loop(self) -> bool:
        """Whether the pass on trial was trained on or, in a run that never trains, ran out."""
        if self.reader is None or self.is_aside:
            return False
        return passes_run[0] != self._passes_run or (self._has_ended and not self._trained)

    def was_a_look(self, site: Site | None, is_open: bool) -> bool:
        """Whether to take back the pass on trial, now that `site` opens one, or else for a save."""
        reader = self.reader
        if reader is None or self.was_the_loop():
            return False
        if site is not None and site.name == reader.name:
            return False  # a line that looks again wants new batches
        if self.place is None:  # a look that every epoch makes is due in the unbroken run too
            if site is None or not (self._trained or site.name in self._known):
                return False
            return not reader.shares_a_loop_with(site, self.site)
        if site is not None and self.is_loop(site):
            return True
        if is_open and (site is None or reader.shares_a_loop_with(site, self.site)):
            return self.is_aside
        return bool(self._trained) or self._batches <= 1

    def undo_draws(self) -> None:
        """Take back the look's draws from each global generator that has not been used since."""
        if self._has_ended and self.place and not self.is_aside:
            warnings.warn(
                "DataLoader: a pass between the restore and the training loop got only the rest of "
                "the saved pass, as the saved run made none there. Move it before the restore",
                stacklevel=5,
            )
        for name, state in _global_states().items():
            if state == self._after[name]:
                write_state(GLOBAL_GENERATORS[name], self._before[name])


def _global_states() -> dict[str, State]:
    return {name: read_state(each) for name, each in GLOBAL_GENERATORS.items()}
