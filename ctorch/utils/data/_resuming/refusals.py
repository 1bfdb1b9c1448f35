"""Stopping a resumed run as soon as it shows that it cannot go on as the saved one would have."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from typing import Any

from ctorch.utils.data._resuming.cycles import is_in_a_cycle
from ctorch.utils.data._resuming.history import Pass
from ctorch.utils.data._resuming.reading import Reading
from ctorch.utils.data._resuming.sites import Site

ONLY_THE_REST = (
    "DataLoader: a pass between the restore and the training loop got only the rest of the saved "
    "pass. Move it before the restore"
)
_READS_AHEAD = (
    "read ahead of its steps, and no state holds the batches that were waiting. Read ahead with "
    "PrefetchLoader, resume from the end of an epoch"
)


def refusal(cause: str) -> RuntimeError:
    """The error for a saved run that cannot go on. `cause` ends with the way out."""
    return RuntimeError(f"DataLoader: the saved run {cause}, or restore without the loader")


def cause_of_refusal(current: Pass | None, others: list[Pass]) -> str | None:
    """Why no state can hold the `current` pass beside the `others` in use, if that is so."""
    if any(each.has_come_back for each in others):
        return "read two iterators of this loader in turn. Give each its own loader"
    if current is None:
        return None
    # No backward pass was due when it ran out, and yet one has followed.
    is_listed = (
        current.has_run_out and current.trained_to in (0, current.given) and not current.is_resumed
    )
    is_threaded = current.thread != threading.get_ident() and max(current.steps, default=1) > 1
    return _READS_AHEAD if is_listed or is_threaded else None


class Doubts:
    """What a `reading` left open. The methods raise if the `log` of passes since settles it ill."""

    def __init__(self, reading: Reading, is_mid_pass: bool) -> None:
        self._reading = reading
        self._may_be_cycled = reading.is_cycled or is_mid_pass
        self._may_be_unstarted = reading.may_be_unstarted
        self._hidden_rounds = reading.hidden_rounds

    def check_first_read(self, batches: Iterator[Any], log: list[Pass]) -> None:
        """Raise if an `itertools.cycle` reads the resumed loop's `batches`."""
        earlier = (each for each in log if each.given > 1 or each.has_run_out or each.is_trained_on)
        self._may_be_cycled &= not any(map(self._reading.history.is_loop, earlier))
        if self._may_be_cycled and is_in_a_cycle(batches, sys._getframe()):
            raise refusal(
                "read itertools.cycle, which repeats its own copies of the batches. Use a "
                "generator that runs `while True: yield from loader`"
            )

    def check_read(self, one: Pass, log: list[Pass]) -> None:
        """Raise if `one` is read ahead of its steps, or trains after a look that counted twice."""
        reading = self._reading
        if one.is_resumed and reading.history.shows_reading_ahead(one):
            raise refusal(_READS_AHEAD)
        if one.trained_to == 1 and not one.is_resumed and reading.history.is_trained_on:
            for each in log:
                is_the_loops = reading.loop in each.read.loops or reading.is_the_loops(each.made)
                if each.is_resumed and each.given > 1 and not (each.is_trained_on or is_the_loops):
                    raise RuntimeError(ONLY_THE_REST)
        if self._may_be_unstarted and one.is_trained_on:
            self._may_be_unstarted = False
            has_looked = any(reading.is_the_loops(each.made) for each in log)
            if has_looked and not reading.is_the_loops(one.made):
                raise refusal(
                    "had only looked at its data, and this run has repeated the look. Pass epoch=0 "
                    "for a checkpoint before the first step, look before the restore"
                )

    def check_new_pass(self, site: Site, log: list[Pass]) -> None:
        """Raise if the resumed pass has served a whole epoch, each of which makes a new one."""
        if not self._hidden_rounds:
            return
        alike = [each for each in log if each.made.lines == site.lines]
        if not (alike and alike[0].is_resumed and alike[0].given):
            return
        first, *later = alike
        if not (first.given == first.start or first.has_run_out):
            return
        # An epoch as long as the saved pass was shows that that pass had ended its own.
        witness = later[:1] or ([first] if self._hidden_rounds == 1 else [])
        self._hidden_rounds = 0 if later else self._hidden_rounds
        for each in witness:
            if each.given == first.start and not each.has_run_out:
                raise refusal(
                    "held an iterator whose epoch was over, and this run has read on from it. "
                    "Resume from a checkpoint of a later epoch"
                )
