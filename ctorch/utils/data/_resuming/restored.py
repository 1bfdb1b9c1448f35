"""Keeping a restored state for the training loop, whatever looks at the data first."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ctorch.utils.data._holdings import GLOBAL_GENERATORS, Snapshot, undone
from ctorch.utils.data._resuming.history import Pass
from ctorch.utils.data._resuming.reading import Reading
from ctorch.utils.data._resuming.refusals import ONLY_THE_REST, refusal
from ctorch.utils.data._resuming.repeats import Repeat
from ctorch.utils.data._resuming.sites import Site, is_at


class Restored:
    """A loader's `state`, from its restore until the run has gone on.

    `place` is the number of batches that the saved pass, if there is one, had given. The first
    pass that is no repeated look takes the state, and gives it back if it proves to be a new look.
    """

    def __init__(self, state: Mapping[str, Any], place: int | None) -> None:
        self.state, self.place, self.reading = state, place, Reading.of(state)
        self.taker: Pass | None = None
        self.has_stand_in = False  # whether the taker got a new pass, the saved one being empty
        self._repeats = [
            Repeat(each) for each in self.reading.looks if self.reading.is_repeated(each)
        ]
        self._history = self.reading.history
        self._before: Snapshot = {}
        self._after: Snapshot = {}

    def repeat_at(self, site: Site) -> Repeat | None:
        """The saved run's look that a pass made at `site` would repeat."""
        # Whatever precedes a pass that is made up front has preceded it in the saved run too.
        is_early = self.taker is None and bool(self.place) and not self.reading.is_made_on_demand
        for each in self._repeats:
            if (
                each.times_left
                and (each.streak.is_opening or is_early)
                and is_at(site.lines, each.streak.visit.lines)
            ):
                return each
        return None

    def leave_looks(self) -> None:
        """Give the run its state back from any look whose iterator is still held."""
        for each in self._repeats:
            each.leave()

    def offer(self, loader: Any, site: Site) -> None:
        """Note that a pass made at `site` is about to take the state, if that can go on."""
        if self.reading.refusal is not None:
            raise refusal(self.reading.refusal)
        if is_at(site.lines, self.reading.renewal):
            self.drop_pass(loader)
        self._before = self._after = loader._holdings(GLOBAL_GENERATORS).capture()

    def note_draws(self, loader: Any) -> None:
        """Note what the taker's reading has changed."""
        self._after = loader._holdings(GLOBAL_GENERATORS).capture()

    def drop_pass(self, loader: Any) -> None:
        """Let the loop begin a new pass, since the saved one would not have been read again."""
        loader._swap_restored_pass(None)
        self.place = None

    def is_doubtful(self, one: Pass) -> bool:
        """Whether `one` repeats the saved run's only kind of pass, which may have been a look."""
        is_first = not self._history.is_trained_on and not self._history.loops
        is_brief = one.given == 1 and not one.has_run_out and one.read.loops == one.made.loops
        return is_first and is_brief and self.reading.is_the_loops(one.made)

    def was_a_look(self, taker: Pass, site: Site | None) -> bool:
        """Whether `taker` gives the state back to a pass made at `site`, or else to a save."""
        reading, history = self.reading, self._history
        if self.has_stand_in:
            return True
        if not taker.given or (taker.place and (site is None or taker.encloses(site))):
            return False
        if site and self.is_doubtful(taker) and not taker.is_trained_on:
            return not reading.is_the_loops(site)
        if reading.loop in taker.read.loops or reading.is_the_loops(taker.made):
            return False
        is_brief = taker.given == 1 and not taker.has_run_out
        is_whole_epoch = taker.has_run_out and taker.is_trained_on
        if site and self._is_rejoined(site, taker):
            return is_brief or (history.is_trained_on and not is_whole_epoch)
        if not is_brief or self.place is None:
            return False
        if taker.is_by_next:
            return not taker.is_trained_on or self._is_stray(taker)
        return not taker.is_trained_on and (site is None or site.lines != taker.made.lines)

    def take_back(self, taker: Pass, loader: Any) -> None:
        """Put `loader` as it was before the look, but for what the script has changed since."""
        if taker.has_run_out and taker.start:
            raise RuntimeError(ONLY_THE_REST)
        self._check_for_a_first_look(taker)
        was_saved = self.is_doubtful(taker) and not self.has_stand_in
        kept = undone(self._before, self._after, loader._holdings(GLOBAL_GENERATORS).capture())
        loader._go_back_to(self.state)
        loader._holdings(GLOBAL_GENERATORS).restore(kept)
        self.taker, self.has_stand_in = None, False
        if was_saved or self.place is None:
            self.drop_pass(loader)

    def wants_a_stand_in(self, one: Pass) -> bool:
        """Whether `one`, which has found the saved pass empty, is a look that needs a batch."""
        return one is self.taker and one.start == one.cursor > 0 and self._is_stray(one)

    def check(self, taker: Pass) -> None:
        """Raise if `taker`, which is about to be read or has run out, shows a wrong resume."""
        if taker.has_run_out and not (taker.given or taker.is_by_next):
            self._check_for_a_first_look(taker)
        if self.has_stand_in and taker.given > 1 and taker.is_trained_on:
            raise refusal(
                "had no batch left in its pass, and this loop got a new one as if it were a look. "
                "Read the loader as that run did"
            )

    def _check_for_a_first_look(self, taker: Pass) -> None:
        """Raise if a look that the unbroken run makes too has taken the loop's pass."""
        loop, loops = self._history.loop, taker.read.loops
        is_beside = loop and {*loop.loops} & {*loops} and loop.loops[:1] != loops[:1]
        if is_beside and taker.is_resumed and self.reading.is_made_on_demand:
            raise refusal(
                "had not yet made the look at the data that has just read on in its pass. Look "
                "with another loader"
            )

    def _is_rejoined(self, site: Site, taker: Pass) -> bool:
        """Whether a pass made at `site` is in the saved loop, which `taker` came before."""
        if self.place is not None:
            return self.reading.is_the_loops(site) or self.reading.is_a_looks(site)
        return self.reading.loop in site.loops and taker.made.loop_shared_with(site) is None

    def _is_stray(self, one: Pass) -> bool:
        return (
            one.is_by_next and self._history.loop is not None and not self._history.loop.is_by_next
        )
